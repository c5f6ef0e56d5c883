"""Coalescing within one process: one caller leads the load of a key, and the rest follow it."""

from collections import deque
from types import TracebackType
from typing import NamedTuple

from ..errors import LockTimeout
from ..runtime import Runtime, Steps, Wakeup, now
from .entries import Found, Tags

REFRESH_PAUSE = 0.5  # before this process looks at refreshing the same key again


class Raised(NamedTuple):
    """By a loader. It is shared on the same terms as a value: it may say that a row does not exist."""

    error: Exception
    traceback: TracebackType | None
    valid_at: float


class Flight:
    def __init__(self, key: str, tags: Tags = ()) -> None:
        self.key, self.tags = key, tags
        self.followers: list[Wakeup] = []
        self.outcome: Found | Raised | None = None  # None: the leader left, so try again
        self.turn = Wakeup()
        self.nested = False  # another load waits for it, perhaps with the permit that it would need
        self.needs: set[str] = set()  # the keys that its loader has waited for


class Flights:
    def __init__(self, runtime: Runtime, max_loads: int) -> None:
        self._runtime, self._max_loads = runtime, max_loads
        self._flights: dict[str, Flight] = {}
        self._loading: set[Flight] = set()  # those with a permit, for a load that Redis is not guarding
        self._line: deque[Flight] = deque()
        self._refreshing: dict[str, object] = {}
        self._paused: set[str] = set()

    def is_under_way(self, key: str) -> bool:
        return key in self._flights

    def closes_cycle(self, key: str, inside: set[str]) -> bool:
        """Notes that the loaders of `inside` need `key`. Says whether the load of that needs one of them."""
        for each in inside & self._flights.keys():
            self._flights[each].needs.add(key)
        reached, todo = {key}, [key] if inside else []
        while todo:
            if flight := self._flights.get(todo.pop()):
                todo += flight.needs - reached
                reached |= flight.needs
        return not reached.isdisjoint(inside)

    def join(self, own: Flight, deadline: float, nested: bool, at_most: float) -> Steps[Flight]:
        """The leader's flight, once it has landed. Or `own`: at once if nobody leads, or after `at_most`."""
        flight = self._flights.setdefault(key := own.key, own)
        for each in (flight, own) if nested else ():
            each.nested = True
            each.turn.set()
        if flight is not own:
            flight.followers.append(follower := Wakeup())
            yield follower.until(min(deadline, now() + at_most))
            if self._flights.get(key) is flight and now() < deadline:
                return own
            if self._flights.get(key) is flight:
                raise LockTimeout(f"cache key {key!r} is still being loaded by another caller", name=key)
        return flight

    @property
    def has_free_permit(self) -> bool:
        return len(self._loading) < self._max_loads

    def await_permit(self, flight: Flight, deadline: float) -> Steps[None]:
        self._line.append(flight)
        self._admit()
        yield flight.turn.until(deadline)
        if flight not in self._loading and not flight.nested:
            raise LockTimeout(
                f"cannot load {flight.key!r}: Redis is down, and {self._max_loads} loads are running",
                name=flight.key,
            )

    def _admit(self) -> None:
        while self._line and len(self._loading) < self._max_loads:
            self._line[0].turn.set()
            self._loading.add(self._line[0])
            self._line.popleft()

    def land(self, flight: Flight) -> None:
        """It can be interrupted at any point, and run again."""
        if flight in self._line:
            self._line.remove(flight)
        self._loading.discard(flight)
        self._admit()
        for follower in flight.followers:
            follower.set()
        if self._flights.get(flight.key) is flight:
            del self._flights[flight.key]

    def start_refresh(self, key: str, refresher: object) -> bool:
        if key in self._refreshing or key in self._paused or len(self._refreshing) >= self._max_loads:
            return False
        self._refreshing[key] = refresher
        return True

    def end_refresh(self, key: str, refresher: object, done: bool) -> None:
        if self._refreshing.get(key) is refresher:
            if not done:
                self._runtime.call_at(now() + REFRESH_PAUSE, lambda: self._paused.discard(key))
                self._paused.add(key)
            del self._refreshing[key]
