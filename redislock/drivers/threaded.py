"""Background work on threads: one watchdog for the timers, and one for each connection."""

import _thread
import math
from collections.abc import Callable

from ..errors import LockUnavailable
from ..runtime import from_signal_handler, notice_fork, now
from ..transport import Endpoint, Peer
from .alarms import new_alarm
from .base import Driver
from .thread_wire import SocketWire

LONGEST_SLEEP = 1.0  # a timed wait does not count suspend, and on Windows cannot be interrupted


class NoThread(LockUnavailable):
    """Nothing can run in the background, so a client cannot begin."""


class Threaded(Driver):
    most_connections = 4

    def __init__(self) -> None:
        super().__init__()
        # If gevent or eventlet is patched in later, this driver goes on with real threads.
        self._start_new_thread = _thread.start_new_thread
        self._wakes_at = math.inf
        self._alarm = new_alarm(self.new_lock())

    def begin(self) -> None:
        """Once it has a session, whose timers say when to stop."""
        try:
            self._alarm.open()
            self.start_thread(self._watch, "watchdog")
        except (RuntimeError, OSError) as error:
            if from_signal_handler(error):
                raise
            self._alarm.close()
            raise NoThread(f"cannot start the thread that renews leases: {error}") from error

    def start_thread(self, target: Callable[[], object], name: str) -> None:
        self._start_new_thread(target, ()) if self.is_outdated else super().start_thread(target, name)

    def connect(self, endpoint: Endpoint, peer: Peer, timeout: float, listens: bool = False) -> SocketWire:
        return SocketWire(self, new_alarm(self.new_lock()), endpoint, peer, timeout, listens)

    def wake_by(self, when: float) -> None:
        if when < self._wakes_at:
            self._alarm.ring()
            self._wakes_at = when

    def stop(self) -> None:
        super().stop()
        self.wake_by(-1)

    def _watch(self) -> None:
        while True:
            notice_fork()  # a green thread lives on in a child
            with self.mutex:
                if self.stopped:
                    return self._alarm.close()
                self._wakes_at = 0.0
                wakes_at = self._wakes_at = min(self.run_timers(), now() + LONGEST_SLEEP)
            if not self.stopped:
                self._alarm.wait(max(0, wakes_at - now()))
