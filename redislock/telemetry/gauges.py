"""Who holds and who waits at this moment.

A scrape looks at each open lease's own state, so there is no running count that could drift. It takes no lock
and needs no event loop: either may be what is stuck.
"""

import time
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from opentelemetry import metrics

from ..api.base_lease import BaseLease
from ..drivers.loop import LoopDriver
from ..locks.state import LeaseState
from ..runtime import notice_fork, now, on_fork
from .labels import Labels

BATCH = 500  # leases that a scrape reads before it lets other threads run
FRESH = 1.0  # seconds for which the gauges of one scrape may share a census
_GAUGES = {
    "redislock.holders": ("{lease}", "Leases that are held now"),
    "redislock.waiters": ("{lease}", "Callers that wait for a lock now"),
    "redislock.hold.oldest": ("s", "The age of the oldest hold"),
    "redislock.wait.oldest": ("s", "The age of the oldest wait"),
}


class Presence:
    """A lease, from its request to its end. The gauges keep none alive."""

    __slots__ = ("__weakref__", "asked_at", "granted_at", "state")

    def __init__(self, state: LeaseState) -> None:
        self.state, self.asked_at = state, now()
        self.granted_at: float | None = None
        _present.add(weakref.ref(self, _present.discard))

    def leave(self) -> None:
        _present.discard(weakref.ref(self))


_present: set[weakref.ref[Presence]] = set()  # not a WeakSet, whose copy fails if another thread adds to it
on_fork(_present.clear)


@dataclass(slots=True)
class _Tally:
    count: int = 0
    oldest: float = 0.0

    def add(self, age: float) -> None:
        self.count += 1
        if age > self.oldest:
            self.oldest = age


@dataclass(slots=True)
class _Census:
    unread: dict[str, dict[str, float]] = field(default_factory=dict)  # by gauge and label
    taken_at: float = 0.0


def _take_census(labels: Labels) -> _Census:
    holds: defaultdict[str, _Tally] = defaultdict(_Tally)
    waits: defaultdict[str, _Tally] = defaultdict(_Tally)
    moment = now()
    for index, reference in enumerate(_present.copy(), 1):
        if not index % BATCH:
            time.sleep(0)
        if (each := reference()) and _is_open(state := each.state):
            if each.granted_at is None:
                waits[labels.of(state.site)].add(moment - each.asked_at)
            elif _is_holder(state):
                holds[labels.of(state.site)].add(moment - each.granted_at)
    given = labels.given.copy()  # with those that have nobody now, so that each returns to zero
    values: list[dict[str, float]] = [
        {label: holds[label].count for label in given},
        {label: waits[label].count for label in given},
        {label: holds[label].oldest for label in given},
        {label: waits[label].oldest for label in given},
    ]
    return _Census(dict(zip(_GAUGES, values, strict=True)), now())


def _is_open(state: LeaseState) -> bool:
    lease = state.observer
    if not state.where or state.is_left or not isinstance(lease, BaseLease):  # not yet begun, or over
        return False
    # Once its loop is closed, nothing is left that would end it.
    return not (isinstance(driver := lease._driver, LoopDriver) and driver.loop.is_closed())


def _is_holder(state: LeaseState) -> bool:
    """One that has run out counts until that is noticed: its event loop is blocked, which needs an alert."""
    if state.loss is None:
        for claim in state.claims:
            if state in claim.leases[:1]:  # the later ones have re-entered
                return True
    return False


class _Reporter:
    def __init__(self) -> None:
        self._labels, self._census = Labels(), _Census()

    def read(self, gauge: str) -> dict[str, float]:
        """One census serves each gauge once."""
        values = self._census.unread.pop(gauge, None)
        if values is None or now() - self._census.taken_at > FRESH:
            census = _take_census(self._labels)
            values, self._census = census.unread.pop(gauge), census
        return values


_reporter: _Reporter | None = None


def start(meter: metrics.Meter) -> None:
    global _reporter
    _reporter = _reporter or _Reporter()
    # A meter keeps a gauge's first callback for ever, so that must not be tied to one reporter.
    for name, (unit, description) in _GAUGES.items():
        meter.create_observable_gauge(name, [partial(_observe, name)], unit, description)


def stop() -> None:
    global _reporter
    _reporter = None


def _observe(gauge: str, _options: metrics.CallbackOptions) -> list[metrics.Observation]:
    notice_fork()
    values = reporter.read(gauge) if (reporter := _reporter) else {}
    return [metrics.Observation(value, {"redislock.site": label}) for label, value in values.items()]
