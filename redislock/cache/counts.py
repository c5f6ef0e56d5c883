"""What `stats()` and telemetry report."""

import weakref
from dataclasses import dataclass

from ..runtime import on_fork


@dataclass(slots=True, eq=False, weakref_slot=True)
class Counts:
    hits: int = 0
    misses: int = 0
    loads: int = 0
    waits: int = 0


by_prefix: dict[str, Counts] = {}  # of every cache that this process has had
_all: weakref.WeakSet[Counts] = weakref.WeakSet()


class Tally:
    """Counts for one cache, and for its prefix."""

    __slots__ = ("own", "shared")

    def __init__(self, prefix: str) -> None:
        self.own, self.shared = Counts(), by_prefix.setdefault(prefix, Counts())
        _all.update((self.own, self.shared))

    def hit(self, keys: int = 1) -> None:
        self.own.hits += keys
        self.shared.hits += keys

    def add(self, *, misses: int = 0, loads: int = 0, waits: int = 0) -> None:
        for counts in (self.own, self.shared):
            counts.misses += misses
            counts.loads += loads
            counts.waits += waits


def _after_fork() -> None:
    for counts in _all:
        counts.hits = counts.misses = counts.loads = counts.waits = 0


on_fork(_after_fork)
