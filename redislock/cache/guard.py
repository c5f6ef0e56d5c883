"""What happens when a key is missing, stale or being written. If an operation raises, `leave` follows."""

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial

from ..api.deadlocks import held_by_caller, note_holds
from ..errors import Deadlock, LockLost, LockTimeout, LockUnavailable
from ..locks.deadlock import FIRST_LOOK
from ..locks.options import Duration, timeout_seconds
from ..locks.session import Session
from ..locks.state import Claim
from ..runtime import Steps, from_signal_handler, invoke, log, now
from ..transport import Failure
from . import entries, protocol
from .counts import Tally
from .entries import Found, Tags, Unreadable
from .flights import Flight, Flights, Raised
from .policy import NOT_GIVEN, Policy, Settings
from .reader import Reading
from .store import NO_VALUE, NoClaim, Store, Visit
from .tags import all_standing, stamp

Load = Callable[[], object]
# The keys whose loader or writer is running this code. Each set is emptied as that function returns.
_inside: ContextVar[tuple[set[tuple[bytes, str]], ...]] = ContextVar("redislock_cache", default=())


class Guard(Store):
    def __init__(self, session: Session, settings: Settings, tally: Tally) -> None:
        super().__init__(session, settings, tally)
        self.flights = Flights(session.runtime, settings.max_loads)
        self._complained_of: set[int] = set()  # codecs, by id

    def leave(self, visit: Visit, refreshed: bool = False) -> Steps[None]:
        if visit.flight:
            self.flights.land(visit.flight)
        if visit.refreshing:
            self.flights.end_refresh(visit.refreshing, visit, refreshed)
        yield from self.give_back(visit)

    def resolve(
        self, visit: Visit, key: str, tags: Tags, load: Load, policy: Policy, found: Reading
    ) -> Steps[object]:
        """The value, when the first read was anything but a fresh hit that could be decoded."""
        while True:
            entry = yield from self._obtain(visit, key, tags, load, policy, found)
            value = (
                policy.fallback
                if entry is None
                else (yield from invoke(partial(entries.decode, entry, policy.codec)))
            )
            if entry is None or type(value) is not Unreadable:
                self.tally.hit(not visit.has_missed)
                return value
            found = (yield from self.reject(visit, {key: (entry, value)}, policy))[key]

    def reject(
        self, visit: Visit, unreadable: dict[str, tuple[bytes, Unreadable]], policy: Policy
    ) -> Steps[dict[str, Reading]]:
        """What no longer decodes, as after a deploy, is a miss; unless the database does not have it yet."""
        for key, (entry, (error,)) in unreadable.items():
            if visit.loaded.get(key) is entry:
                raise TypeError(f"the codec cannot read what it wrote for {key!r}: {error}") from error
            if id(policy.codec) not in self._complained_of:
                self._complained_of.add(id(policy.codec))
                # Not the error's text, which may quote the value.
                log.warning(
                    "the value of cache key %r does not decode (%s); it and its like are loaded again",
                    key,
                    type(error).__name__,
                )
            self.forget(key)
        found = yield from self.reader.discard(
            {key: (entry, protocol.ANY_STAMPS) for key, (entry, _) in unreadable.items()}
        )
        for key, each in found.items():
            if isinstance(each, Found):
                value = yield from invoke(partial(entries.decode_unsaved, key, each.entry, policy.codec))
                encoding = partial(entries.encode, key, value, policy.codec, 0, False)
                each.entry = visit.loaded[key] = yield from invoke(encoding)
        return found

    def _obtain(
        self, visit: Visit, key: str, tags: Tags, load: Load, policy: Policy, found: Reading
    ) -> Steps[bytes | None]:
        """The entry. None stands for the fallback."""
        while True:
            if isinstance(found, Found) and found.fresh_for > -policy.stale:
                return (yield from self._serve(visit, key, tags, load, policy, found))
            down = isinstance(found, Failure)
            if down and (entry := self.outage.get(key, tags)):
                return entry
            self.tally.add(misses=not visit.has_missed)
            visit.has_missed = True
            if down and policy.fallback is not NOT_GIVEN:
                return None
            if found is None and policy.bloom and not (yield from policy.bloom._test(self.session, key)):
                return entries.NOTHING

            self.refuse_nesting(key)
            own = visit.flight = Flight(key, tags)
            # One who holds something soon waits in Redis instead, where a cycle can be seen.
            at_most = FIRST_LOOK if not down and held_by_caller(self.session) else math.inf
            if self.flights.is_under_way(key):
                self.count_wait(visit)
                if at_most == math.inf and self.flights.closes_cycle(key, self._keys_inside()):
                    at_most = 0  # Redis cannot see this one. Its own load meets the key that it is inside.
            flight = yield from self.flights.join(own, visit.started + policy.timeout, is_nested(), at_most)
            if flight is own:
                is_down = yield from self._lead(visit, own, load, policy, down)
                yield from self.leave(visit)
                if is_down and not own.outcome:
                    return None
            # A follower that came late may have come after an invalidation that the leader did not see.
            outcome, covers = flight.outcome, set(tags) <= set(flight.tags)
            if outcome and covers and (flight is own or outcome.valid_at >= visit.started):
                if isinstance(outcome, Raised):
                    raise outcome.error.with_traceback(outcome.traceback)
                return outcome.entry
            found = yield from self.reader.read(key, tags, policy)

    def _lead(self, visit: Visit, flight: Flight, load: Load, policy: Policy, down: bool) -> Steps[bool]:
        """Says whether Redis is down. The flight has no outcome if the fallback is due, or another read."""
        key, tags, deadline = flight.key, flight.tags, visit.started + policy.timeout
        answer: Claim | Found | NoClaim | Failure | None = None
        try:
            answer = None if down else (yield from self.claim(visit, key, tags, 0, deadline))
            if answer is NoClaim.LOAD_FAILED:  # so each process tries once, and not one after another
                answer = (yield from self.claim_all(visit, [key], 0))[key]
        except LockUnavailable as error:
            self.session.require_open()
            log.warning("%s. Loading without the cache", error)
            yield from self.give_back(visit)
        down = answer is None or isinstance(answer, Failure)
        if isinstance(answer, Found):
            flight.outcome = answer
        elif isinstance(answer, Claim):
            flight.outcome = yield from self._load(visit, key, tags, load, policy, answer)
        elif answer is NoClaim.BUSY or (down and policy.fallback is NOT_GIVEN):
            yield from self.flights.await_permit(flight, deadline)
            flight.outcome = yield from self._load(visit, key, tags, load, policy, None)
        return down

    def _load(
        self, visit: Visit, key: str, tags: Tags, load: Load, policy: Policy, claim: Claim | None
    ) -> Steps[Found | Raised]:
        """Without a claim, nothing is stored. With one that lasts, the outcome is valid at the load's end."""
        began, generation, keyspace = now(), self.outage.generation, self.settings.keyspace
        stamps = yield from stamp(self.reader, keyspace, tags if claim else ())
        self.tally.add(loads=1)
        try:
            value = yield from self.call(load, [key], [claim] if claim else [])
            packed = yield from invoke(partial(policy.pack, key, value, stamps))
        except Exception as error:
            if isinstance(error, Deadlock) or from_signal_handler(error):
                raise  # it befell only this caller, so those who wait load for themselves
            ended, traceback = now(), error.__traceback__
            stands = yield from all_standing(self.reader, keyspace, stamps, [])
            stands = stands and claim is not None and (yield from self.report(claim, error)) == [True]
            return Raised(error, traceback, ended if stands else began)
        ended, visit.loaded[key] = now(), packed.entry
        if not claim:
            self.outage.put(key, packed.entry, tags, began, packed.fresh_for, generation)
        stands = yield from all_standing(self.reader, keyspace, stamps, [packed])
        stored = stands and claim and packed.fresh_for and (yield from self.fill({claim: packed}, policy))
        return Found(packed.entry, 0, ended if stored == [True] else began)

    def _serve(
        self, visit: Visit, key: str, tags: Tags, load: Load, policy: Policy, found: Found
    ) -> Steps[bytes]:
        """An entry that may be served, and refreshed if it is due."""
        due = found.fresh_for <= policy.refresh_early and not found.entry.startswith(entries.NOTHING)
        visit.refreshing = key
        if not due or self._is_inside(key) or not self.flights.start_refresh(key, visit):
            return found.entry
        if found.fresh_for <= 0:
            return (yield from self._refresh(visit, key, tags, load, policy)) or found.entry
        if type((yield from invoke(partial(entries.decode, found.entry, policy.codec)))) is Unreadable:
            yield from self.leave(visit)  # the caller will load, and cannot share its visit with a refresh
        else:
            refresh = self._refresh(visit, key, tags, load, policy)
            self.session.runtime.start(refresh, partial(self.leave, visit))
        return found.entry

    def _refresh(self, visit: Visit, key: str, tags: Tags, load: Load, policy: Policy) -> Steps[bytes | None]:
        outcome: Claim | Found | NoClaim | Raised | None = None
        try:
            outcome = yield from self.claim(visit, key, tags, policy.refresh_early, deadline=0)
            if isinstance(outcome, Claim):
                outcome = yield from self._load(visit, key, tags, load, policy, outcome)
            if isinstance(outcome, Raised):
                raise outcome.error
        except Exception as error:
            if from_signal_handler(error):
                raise
            if not isinstance(error, LockTimeout):  # which says that someone else is at it
                log.warning("the refresh of cache key %r failed, so the old value stays", key, exc_info=error)
        yield from self.leave(visit, refreshed=isinstance(outcome, Found) or outcome is NoClaim.HAS_VALUE)
        return outcome.entry if isinstance(outcome, Found) else None

    def write(
        self,
        visit: Visit,
        key: str,
        tags: Tags,
        writer: Load,
        timeout: Duration | None,
        policy: Policy | None,
    ) -> Steps[object]:
        self.refuse_nesting(key)
        claim, may_cache = yield from self.begin_write(visit, key, now() + timeout_seconds(timeout))
        try:
            stamps = yield from stamp(self.reader, self.settings.keyspace, tags)
            result = yield from self.call(writer, [key], [claim])
            packed = (yield from invoke(partial(policy.pack, key, result, stamps))) if policy else NO_VALUE
            may_cache &= yield from all_standing(self.reader, self.settings.keyspace, stamps, [packed])
        except Exception:
            yield from self.end_write(visit, claim)
            raise
        value = packed if may_cache and packed.fresh_for else NO_VALUE
        if not (yield from self.end_write(visit, claim, value)):
            raise LockLost(
                f"the write of {key!r} ran and its value is invalidated, but it lost its lock", name=key
            )
        return result

    def call(self, function: Load, keys: Iterable[str], claims: list[Claim]) -> Steps[object]:
        """Runs a loader or a writer."""
        if claims:
            note_holds(claims, encloses=True)
        running = {(self.settings.keyspace.prefix, key) for key in keys}
        try:
            _inside.set((*filter(None, _inside.get()), running))
            return (yield from invoke(function))
        finally:
            running.clear()

    def _keys_inside(self) -> set[str]:
        prefix = self.settings.keyspace.prefix
        return {key for running in _inside.get() for its, key in running.copy() if its == prefix}

    def _is_inside(self, key: str) -> bool:
        return any((self.settings.keyspace.prefix, key) in running for running in _inside.get())

    def refuse_nesting(self, key: str) -> None:
        if self._is_inside(key):
            raise Deadlock(
                f"cache key {key!r} is used inside its own loader or writer; read the database there"
            )


def is_nested() -> bool:
    return any(_inside.get())
