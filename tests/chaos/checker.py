"""Judges a recorded history. Nothing here talks to a server."""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from .cached import LOCAL
from .history import BROKEN, CACHE_READ, CACHE_WRITE, LAPSED
from .workload import FALSE_DEADLOCK, KEPT, STYLES

_HOLDERS_KEY = re.compile(r"lock:(?:~rl\{\d+\}sharers:)?([^~]+)")
STALE_FOR = 3.0  # the longest that a client which is cut off may serve an invalidated value
PUSH_TAKES = 7.0  # for a local tier to hear of another process's change, or to find its connection dead


@dataclass
class Excuses:
    """What the schedule did. Only a forced release excuses an overlap."""

    forced: dict = field(default_factory=dict)  # (name, fence): when the force-release was sent
    evicted: dict = field(default_factory=dict)  # name: the (earliest, latest) moment of each eviction
    partitions: list = field(default_factory=list)  # (began, healed)
    data_lost: list = field(default_factory=list)  # (began, ended) of each restart and eviction

    def was_forced(self, lease, by):
        return self.forced.get((lease.name, lease.fence), by + 1) <= by

    def was_hidden(self, lease, newer):
        """Whether Redis could not know of `lease` when it granted `newer`."""
        return lease.fence < newer.fence and self.was_forced(lease, newer.start)

    def note_eviction(self, key, earliest, latest):
        if holders := _HOLDERS_KEY.fullmatch(key):
            self.evicted.setdefault(holders[1], []).append((earliest, latest))

    def was_evicted(self, lease):
        spans = self.evicted.get(lease.name, ())
        return any(earliest <= lease.noted and lease.asked <= latest for earliest, latest in spans)

    def was_partitioned(self, use):
        return any(
            began <= use.start and use.asked <= healed + STALE_FOR for began, healed in self.partitions
        )


@dataclass
class Verdict:
    violations: defaultdict = field(default_factory=lambda: defaultdict(list))  # examples, by check
    excused: Counter = field(default_factory=Counter)
    foreseen: Counter = field(default_factory=Counter)  # harm that the library is documented to allow

    def fail(self, check, example):
        self.violations[check].append(example)


def check_history(verdict, leases, cache_uses, excuses):
    for of_name in _by_name(leases):
        _check_exclusion(verdict, of_name, excuses)
        _check_fences(verdict, [lease for lease in of_name if lease.fence], excuses)
    _check_promises(verdict, leases, excuses)
    for lease in leases:
        if lease.state == LAPSED and lease.name.startswith(KEPT):
            verdict.fail("lease not kept", lease)
    for of_row in _by_name(cache_uses):
        _check_freshness(verdict, of_row, excuses)


def _by_name(entries):
    groups = defaultdict(list)
    for entry in sorted(entries, key=attrgetter("start")):
        groups[entry.name].append(entry)
    return groups.values()


def _room(lease):
    return STYLES[lease.style][2]


def _crowding(leases):
    """What is wrong with these being held together, if anything."""
    if len(leases) <= min(map(_room, leases)):
        return None
    styles = {lease.style for lease in leases}
    if styles == {"semaphore"}:
        return "over the limit"
    return "writer beside reader" if "reader" in styles else "two holders"


def _check_exclusion(verdict, leases, excuses):
    held = []
    for lease in leases:
        held = [*(other for other in held if other.until > lease.start), lease]
        if len(held) > 1 and _crowding(held):
            known = [each for each in held if not any(excuses.was_hidden(each, other) for other in held)]
            if problem := _crowding(known):
                verdict.fail(problem, known)
            else:
                verdict.excused["overlaps"] += 1


class _Highest:
    """Finds the entry with the highest fence among those that began before a moment."""

    def __init__(self, entries):
        self._starts = [entry.start for entry in entries]
        self._best = list(itertools.accumulate(entries, lambda a, b: b if b.fence > a.fence else a))

    def before(self, moment):
        count = bisect.bisect_left(self._starts, moment)
        return self._best[count - 1] if count else None


def _check_fences(verdict, leases, excuses):
    everyone, writers = _Highest(leases), _Highest([lease for lease in leases if _room(lease) == 1])
    fences = Counter(lease.fence for lease in leases)
    for lease in leases:
        # Sharers may read their grants in any order, so one is judged only against those before it asked.
        rivals = everyone if _room(lease) == 1 else writers
        for earlier in filter(None, (everyone.before(lease.asked), rivals.before(lease.start))):
            read_late = earlier.start >= lease.asked and excuses.was_hidden(lease, earlier)
            if earlier.fence > lease.fence and not read_late:
                verdict.fail("fence did not rise", [earlier, lease])
                break
        if fences[lease.fence] > 1:
            verdict.fail("fence given twice", lease)


def _check_promises(verdict, leases, excuses):
    """A key that vanishes under its holder is a fault even if nobody happened to take its place."""
    broken = defaultdict(list)
    for lease in leases:
        if lease.state == BROKEN:
            broken[lease.actor, lease.asked].append(lease)  # all the names of one lock_all
    for parts in broken.values():
        if any(excuses.was_forced(part, part.noted) for part in parts):
            verdict.excused["early losses"] += 1
        elif any(map(excuses.was_evicted, parts)):
            verdict.foreseen["early losses of an evicted key"] += 1
        else:
            verdict.fail("lease lost early", parts)


def _process(use):
    return use.actor.partition("-")[0]


def _check_freshness(verdict, uses, excuses):
    changes = [use for use in uses if use.style == CACHE_WRITE]
    writes = _Highest(changes)
    own = {
        process: _Highest([use for use in changes if _process(use) == process])
        for process in set(map(_process, uses))
    }
    for use in uses:
        if use.state.endswith(LOCAL):
            known = filter(
                None, (own[_process(use)].before(use.asked), writes.before(use.asked - PUSH_TAKES))
            )
            write = max(known, key=attrgetter("fence"), default=None)
        else:
            write = writes.before(use.asked)
        if use.style == CACHE_READ and write and use.fence < write.fence:
            older = writes.before(use.asked - STALE_FOR)
            if excuses.was_partitioned(use) and not (older and use.fence < older.fence):
                verdict.foreseen[f"reads stale by under {STALE_FOR:g} s in a partition"] += 1
            else:
                verdict.fail("stale read", [write, use])


def check_complaint(verdict, complaint):
    """What a worker wrote to stderr."""
    verdict.fail("false deadlock" if FALSE_DEADLOCK in complaint else "error in a worker", complaint)


def check_counters(verdict, counters):
    for name, (value, writes) in counters.items():
        if value != writes:
            verdict.fail("update lost", f"{name} is {value} after {writes} increments")


def check_call_log(verdict, name, fences):
    """Each lease appends its fence once, with `lease.call`."""
    for earlier, later in itertools.pairwise(fences):
        if later <= earlier:
            verdict.fail("call landed late or twice", f"{name}: {later} after {earlier}")
