"""Runs core on threads: a caller steps its own operation, and one watchdog thread fires the timers."""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ..core.calls import DOWN, Call, Failure
from ..core.clock import now
from ..core.link import Link
from ..core.runtime import Bell, Peer, Runtime, Steps
from ..core.settings import Endpoint
from .wire import SocketWire

T = TypeVar("T")
LONGEST_SLEEP = 1.0  # a timed wait does not count suspend, and on Windows cannot be interrupted


class ThreadRuntime(Runtime):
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

    def run(self, steps: Steps[T]) -> T:
        """Runs an operation in the calling thread, so that Ctrl-C lands in no other caller's."""
        mutex = self.mutex
        wire: Any = None  # one that this thread has borrowed
        link: Link | None = None  # one whose state this thread is changing
        awaited: Call | Bell | None = None
        replies: list[Any] | Failure = []
        try:
            while True:
                with mutex:
                    if link:
                        wire.deliver(replies)
                        if wire.open:
                            wire.idle = True
                            if link.queue:
                                wire.flush()
                        link = None
                    elif type(awaited) is Bell:
                        awaited.rung, awaited.waiter = False, None
                    try:
                        awaited = next(steps)
                    except StopIteration as end:
                        result: T = end.value
                        return result
                    if type(awaited) is Call and not awaited.pending:
                        link = awaited.node.link_for(awaited)
                        wire = link.wire
                        if wire and wire.idle:
                            # Nobody else is using the connection: spare the trip through its thread.
                            wire.idle = False
                            link.enqueue(awaited)
                            payload, owed = link.take()
                        else:
                            link.submit(awaited)
                            link = None
                    elif type(awaited) is Bell and awaited.rung:
                        continue
                    if not link:
                        gate = threading.Lock()
                        gate.acquire()
                        awaited.waiter = gate.release
                if link:
                    replies = wire.exchange(payload, owed)
                elif isinstance(awaited, Call):
                    gate.acquire()
                else:
                    while not gate.acquire(timeout=max(0, min(awaited.deadline - now(), LONGEST_SLEEP))):
                        if now() >= awaited.deadline:
                            break
        except BaseException:
            with mutex:
                if awaited:
                    awaited.waiter = None
                steps.close()
                if link:
                    link.failed(Failure(DOWN, "the connection's user was interrupted"))
            raise
