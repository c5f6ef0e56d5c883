"""Runs a sync caller's operation in the caller's own thread, so that Ctrl-C lands in no other caller's."""

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from functools import partial

from ..errors import LockError
from ..runtime import Cleanup, Invoke, Steps, T, Wakeup, notice_fork, now
from .thread_wire import SocketWire
from .threaded import LONGEST_SLEEP, Threaded


class ThreadDriver(Threaded):
    def notify(self, callback: Callable[[], object], is_async: bool) -> None:
        self.in_thread(callback)

    def start(self, steps: Steps[object], cleanup: Cleanup) -> None:
        run = partial(contextvars.copy_context().run, self.run, steps, cleanup)
        self.soon(partial(self.start_thread, run, "refresh"))

    def finish(self, steps: Steps[None], cleanup: Cleanup | None = None) -> None:
        """As `run`, for the operations that a signal handler may ask for at any moment."""
        notice_fork()
        if not self.mutex._is_owned():  # type: ignore[attr-defined]
            return self.run_here(steps, cleanup)
        threading.Thread(
            target=self._run_quietly, args=(steps, cleanup), name="redislock-release", daemon=False
        ).start()
        return None

    def _run_quietly(self, steps: Steps[None], cleanup: Cleanup | None) -> None:
        with contextlib.suppress(LockError):
            self.run(steps, cleanup)

    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> T:
        """For a driver that may be the parent process's."""
        notice_fork()
        return self.run_here(steps, cleanup)

    def run_here(self, steps: Steps[T], cleanup: Cleanup | None = None) -> T:
        """The thread borrows a connection that nobody else is using, to spare the trip through another."""
        mutex = self.mutex
        if mutex._is_owned():  # type: ignore[attr-defined]
            # A signal handler or finalizer has interrupted a step. A wait here would stop every thread.
            raise LockError("only release() and close() can be called from a signal or logging handler")
        wire: SocketWire | None = None  # while it is borrowed
        wakeup: Wakeup | None = None
        result: object = None
        try:
            while True:
                with mutex:
                    if wire:
                        wire.give_back()
                        wire = None
                    if wakeup and (wakeup.is_set or now() >= wakeup.deadline):
                        result, wakeup.is_set, wakeup.waiter, wakeup = wakeup.result, False, None, None
                    if not wakeup:
                        try:
                            awaited = steps.send(result)
                        except StopIteration as end:
                            value: T = end.value
                            return value
                        wakeup = None if type(awaited) is Invoke else awaited
                    if wakeup:
                        if wakeup.is_set:
                            continue
                        # Named first, so that an interruption inside `borrow` is seen to.
                        wire, wakeup.source = wakeup.source, None  # type: ignore[assignment]
                        if not (wire and wire.borrow(steps)):
                            wire, gate = None, self.new_lock()
                            gate.acquire()
                            wakeup.waiter = partial(_open, gate)
                if type(awaited) is Invoke:
                    result = _invoke(awaited.function)
                    notice_fork()
                    mutex = self.mutex
                elif wire:
                    wire.use(awaited.deadline)
                else:
                    gate.acquire(timeout=max(0, min(awaited.deadline - now(), LONGEST_SLEEP)))
        except BaseException as error:
            try:
                self._unwind(steps, wire, cleanup, error)
            except BaseException as interruption:
                self._unwind(steps, wire, cleanup, interruption)
                raise
            raise

    def _unwind(
        self, steps: Steps[object], wire: SocketWire | None, cleanup: Cleanup | None, error: BaseException
    ) -> None:
        while self.mutex._is_owned():  # type: ignore[attr-defined]
            self.mutex.release()  # Python 3.14 can raise between the start of a `with` and its body
        with self.mutex:
            self.after(error)
            steps.close()
            if wire:
                wire.interrupted(steps)
        if cleanup:
            self.run(cleanup())


def _open(gate: threading.Lock) -> None:
    if gate.locked():
        gate.release()


def _invoke(function: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        value = function()
    except Exception as error:
        return None, error
    if inspect.iscoroutine(value):
        value.close()
        return None, TypeError("the function returned a coroutine; use the Async classes for async code")
    return value, None
