"""Runs core on threads: a caller steps its own operation, and one watchdog thread fires the timers."""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ..core.calls import DOWN, Call, Failure
from ..core.clock import now
from ..core.runtime import Bell, Peer, Runtime, Steps
from ..core.settings import Endpoint
from ..errors import LockError
from .wire import SocketWire

T = TypeVar("T")
LONGEST_SLEEP = 1.0  # a timed wait does not count suspend, and on Windows cannot be interrupted


class ThreadRuntime(Runtime):
    lanes = 4

    def __init__(self) -> None:
        super().__init__()
        self.wires: set[SocketWire] = set()
        self._wakes_at = math.inf
        self._alarm = threading.Event()
        threading.Thread(target=self._watch, name="redislock-watchdog", daemon=True).start()

    def connect(self, endpoint: Endpoint, peer: Peer, listens: bool = False) -> SocketWire:
        return SocketWire(self, endpoint, peer, listens)

    def wake_by(self, when: float) -> None:
        if when < self._wakes_at:
            self._alarm.set()
            self._wakes_at = when

    def notify(self, callback: Callable[[Any], object], argument: object) -> None:
        self.in_thread(lambda: callback(argument))

    def descriptors(self) -> list[int]:
        descriptors = []
        for wire in self.wires:
            with contextlib.suppress(AttributeError):  # it is not connected yet
                descriptors.append(wire.connection._sock.fileno())
        return descriptors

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

    def _run_later(self, steps: Steps[Any], finish: bool) -> Any:
        """For a signal handler or finalizer that has interrupted core: a wait here would stop all threads."""
        if not finish:
            raise LockError("only release() and close() can be called from a signal or logging handler")

        def run() -> None:
            with contextlib.suppress(LockError):
                self.run(steps)

        threading.Thread(target=run, name="redislock-release", daemon=False).start()

    def run(self, steps: Steps[T], finish: bool = False) -> T:
        """Runs an operation in the calling thread, so that Ctrl-C lands in no other caller's.

        The thread borrows a connection that nobody else is using, to spare the trip through another thread.
        """
        mutex: Any = self.mutex
        if mutex._is_owned():
            later: T = self._run_later(steps, finish)
            return later
        wire: Any = None
        peer: Any = None  # the end of the connection that this thread is using or changing
        awaited: Call | Bell | None = None
        replies: list[Any] | Failure = []
        try:
            while True:
                with mutex:
                    if peer:
                        wire.give_back(replies)
                        peer = None
                    if type(awaited) is not Bell or awaited.rung or now() >= awaited.deadline:
                        if type(awaited) is Bell:
                            awaited.rung, awaited.waiter = False, None
                        try:
                            awaited = next(steps)
                        except StopIteration as end:
                            result: T = end.value
                            return result
                    if isinstance(awaited, Bell):
                        if awaited.rung:
                            continue
                        wire, awaited.source = awaited.source, None
                        peer = wire and wire.borrow()
                    elif not awaited.pending:
                        peer = link = awaited.node.link_for(awaited)
                        wire = link.wire
                        if wire and wire.borrow():
                            link.enqueue(awaited)
                            payload, owed = link.take()
                        else:
                            link.submit(awaited)
                            peer = None
                    if not peer:
                        gate = threading.Lock()
                        gate.acquire()
                        awaited.waiter = gate.release
                if isinstance(awaited, Call):
                    if peer:
                        replies = wire.exchange(payload, owed)
                    else:
                        gate.acquire()
                elif peer:
                    replies = wire.listen(awaited.deadline - now())
                else:
                    gate.acquire(timeout=max(0, min(awaited.deadline - now(), LONGEST_SLEEP)))
        except BaseException:
            with mutex:
                if awaited:
                    awaited.waiter = None
                steps.close()
                if peer:
                    peer.failed(Failure(DOWN, "the connection's user was interrupted"))
            raise
