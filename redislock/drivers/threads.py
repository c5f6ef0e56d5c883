"""Runs operations on threads. A caller steps its own, and one watchdog thread fires the timers."""

import contextlib
import contextvars
import inspect
import math
import threading
from collections.abc import Callable

from ..errors import LockError
from ..runtime.clock import now
from ..runtime.steps import Cleanup, Invoke, Steps, T, Wakeup
from ..transport.endpoints import Endpoint, Peer
from .base import Driver
from .thread_wire import SocketWire

LONGEST_SLEEP = 1.0  # a timed wait does not count suspend, and on Windows cannot be interrupted


class ThreadDriver(Driver):
    most_connections = 4

    def __init__(self) -> None:
        super().__init__()
        self._wires: set[SocketWire] = set()
        self._wakes_at = math.inf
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

    def _is_interrupted(self) -> bool:
        """Whether this is a signal handler or finalizer inside a step. A wait would stop all threads."""
        return bool(self.mutex._is_owned())  # type: ignore[attr-defined]

    def finish(self, steps: Steps[None], cleanup: Cleanup | None = None) -> None:
        """As `run`, for the operations that a signal handler may ask for."""

        def run_later() -> None:
            with contextlib.suppress(LockError):
                self.run(steps, cleanup)

        if self._is_interrupted():
            threading.Thread(target=run_later, name="redislock-release", daemon=False).start()
        else:
            self.run(steps, cleanup)

    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> T:
        """Runs an operation in the calling thread, so that Ctrl-C lands in no other caller's.

        The thread borrows a connection that nobody else is using, to spare the trip through another thread.
        """
        if self._is_interrupted():
            raise LockError("only release() and close() can be called from a signal or logging handler")
        mutex = self.mutex
        wire: SocketWire | None = None  # while it is borrowed
        awaited: Wakeup | Invoke | None = None
        result: object = None
        try:
            while True:
                with mutex:
                    if wire:
                        wire.give_back()
                        wire = None
                    if isinstance(awaited, Wakeup) and (awaited.is_set or now() >= awaited.deadline):
                        awaited.is_set, awaited.waiter, result, awaited = False, None, awaited.result, None
                    if awaited is None:
                        try:
                            awaited = steps.send(result)
                        except StopIteration as end:
                            value: T = end.value
                            return value
                    if isinstance(awaited, Wakeup):
                        if awaited.is_set:
                            continue
                        source, awaited.source = awaited.source, None
                        if isinstance(source, SocketWire):
                            wire = source  # first, so that an interruption inside `borrow` is seen to
                            wire = source if source.borrow() else None
                        if not wire:
                            gate = threading.Lock()
                            gate.acquire()
                            awaited.waiter = gate.release
                if isinstance(awaited, Invoke):
                    result, awaited = _invoke(awaited.function), None
                elif wire:
                    wire.use(awaited.deadline)
                else:
                    gate.acquire(timeout=max(0, min(awaited.deadline - now(), LONGEST_SLEEP)))
        except BaseException:
            with mutex:
                if isinstance(awaited, Wakeup):
                    awaited.waiter = None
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
