"""Coalescing within one process: one caller leads the load of a key, and the rest follow it."""

from collections import deque

from ..errors import LockTimeout
from ..runtime import Runtime, Steps, Wakeup, now
from .entries import Found

REFRESH_PAUSE = 0.5  # before this process looks at refreshing the same key again


class Flight:
    def __init__(self, key: str) -> None:
        self.key = key
        self.followers: list[Wakeup] = []
        self.outcome: Found | Exception | None = None  # None: the leader left, so try again
        self.turn = Wakeup()
        self.has_permit = False
        self.nested = False  # another load waits for it, perhaps with the permit that it would need


class Flights:
    def __init__(self, runtime: Runtime, max_loads: int) -> None:
        self._runtime, self._max_loads = runtime, max_loads
        self._flights: dict[str, Flight] = {}
        self._permits = max_loads  # for loads that Redis is not guarding
        self._line: deque[Flight] = deque()
        self._refreshing: set[str] = set()
        self._refreshes = 0

    def join(self, own: Flight, deadline: float, nested: bool) -> Steps[Flight]:
        """Returns `own` at once if nobody leads; else the leader's flight, once it has landed."""
        flight = self._flights.setdefault(key := own.key, own)
        if nested:
            flight.nested = True
            flight.turn.set()
        if flight is not own:
            flight.followers.append(follower := Wakeup())
            yield follower.until(deadline)
            if self._flights.get(key) is flight:
                raise LockTimeout(f"cache key {key!r} is still being loaded by another caller")
        return flight

    def await_permit(self, flight: Flight, deadline: float) -> Steps[None]:
        self._line.append(flight)
        self._admit()
        yield flight.turn.until(deadline)
        if not flight.has_permit and not flight.nested:
            raise LockTimeout(
                f"cannot load {flight.key!r}: Redis is down, and {self._max_loads} loads are running"
            )

    def _admit(self) -> None:
        while self._permits and self._line:
            flight = self._line.popleft()
            self._permits, flight.has_permit = self._permits - 1, True
            flight.turn.set()

    def land(self, flight: Flight) -> None:
        if self._flights.get(flight.key) is not flight:
            return
        del self._flights[flight.key]
        if flight.has_permit:
            self._permits += 1
            self._admit()
        elif flight in self._line:
            self._line.remove(flight)
        for follower in flight.followers:
            follower.set()

    def start_refresh(self, key: str) -> bool:
        if key in self._refreshing or self._refreshes >= self._max_loads:
            return False
        self._refreshing.add(key)
        self._refreshes += 1
        return True

    def end_refresh(self, key: str, done: bool) -> None:
        self._refreshes -= 1
        if done:
            self._refreshing.discard(key)
        else:
            self._runtime.call_at(now() + REFRESH_PAUSE, lambda: self._refreshing.discard(key))
