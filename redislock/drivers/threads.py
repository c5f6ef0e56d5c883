"""Runs operations on threads. A caller steps its own, and one watchdog thread fires the timers."""

import contextlib
import contextvars
import inspect
import math
import threading
from collections.abc import Callable

from ..errors import LockError
from ..runtime import Cleanup, Invoke, Steps, T, Wakeup, now
from ..transport import Endpoint, Peer
from .base import Driver
from .thread_wire import SocketWire

LONGEST_SLEEP = 1.0  # a timed wait does not count suspend, and on Windows cannot be interrupted


class ThreadDriver(Driver):
    most_connections = 4

    def __init__(self) -> None:
        super().__init__()
        self._wires: set[SocketWire] = set()
        self._wakes_at = math.inf
        # True in a signal handler or finalizer that has interrupted a step. A wait there stops all threads.
        self._is_inside_step: Callable[[], bool] = self.mutex._is_owned  # type: ignore[attr-defined]
        self._alarm = threading.Event()
        threading.Thread(target=self._watch, name="redislock-watchdog", daemon=True).start()

    def connect(self, endpoint: Endpoint, peer: Peer, listens: bool = False) -> SocketWire:
        return SocketWire(self, self._wires, endpoint, peer, listens)

    def wake_by(self, when: float) -> None:
        if when < self._wakes_at:
            self._alarm.set()
            self._wakes_at = when

    def notify(self, callback: Callable[[], object], is_async: bool) -> None:
        self.in_thread(callback)

    def start(self, steps: Steps[object], cleanup: Cleanup) -> None:
        run, arguments = contextvars.copy_context().run, (self.run, steps, cleanup)
        threading.Thread(target=run, args=arguments, name="redislock-refresh", daemon=True).start()

    def descriptors(self) -> list[int]:
        return [wire.socket.fileno() for wire in self._wires]

    def stop(self) -> None:
        super().stop()
        self._alarm.set()

    def _watch(self) -> None:
        while not self.stopped:
            with self.mutex:
                self._wakes_at = 0.0
                self._alarm.clear()
                wakes_at = self._wakes_at = min(self.run_timers(), now() + LONGEST_SLEEP)
                if self.stopped:
                    return
            self._alarm.wait(wakes_at - now())

    def finish(self, steps: Steps[None], cleanup: Cleanup | None = None) -> None:
        """As `run`, for the operations that a signal handler may ask for."""

        def run_later() -> None:
            with contextlib.suppress(LockError):
                self.run(steps, cleanup)

        if self._is_inside_step():
            threading.Thread(target=run_later, name="redislock-release", daemon=False).start()
        else:
            self.run(steps, cleanup)

    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> T:
        """Runs an operation in the calling thread, so that Ctrl-C lands in no other caller's.

        The thread borrows a connection that nobody else is using, to spare the trip through another thread.
        """
        mutex = self.mutex
        if self._is_inside_step():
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
                        if not (wire and wire.borrow()):
                            wire, gate = None, threading.Lock()
                            gate.acquire()
                            wakeup.waiter = gate.release
                if type(awaited) is Invoke:
                    result = _invoke(awaited.function)
                elif wire:
                    wire.use(awaited.deadline)
                else:
                    gate.acquire(timeout=max(0, min(awaited.deadline - now(), LONGEST_SLEEP)))
        except BaseException:
            with mutex:
                if wakeup:
                    wakeup.waiter = None
                steps.close()
                if wire:
                    wire.interrupted()
            if cleanup:
                self.run(cleanup())
            raise


def _invoke(function: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        value = function()
    except Exception as error:
        return None, error
    if inspect.iscoroutine(value):
        value.close()
        return None, TypeError("the function returned a coroutine; use the Async classes for async code")
    return value, None
