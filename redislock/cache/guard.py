"""What happens when a key is missing, stale or being written. If an operation raises, `leave` follows."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial

from ..api.deadlocks import held_by_caller, note_holds
from ..errors import Deadlock, LockError, LockLost, LockTimeout, LockUnavailable
from ..locks.deadlock import FIRST_LOOK
from ..locks.options import Duration, shown, timeout_seconds
from ..locks.session import Session
from ..locks.state import Claim
from ..runtime import Steps, from_signal_handler, invoke, log, now
from ..transport import Failure
from . import entries
from .entries import Found
from .flights import Flight, Flights
from .policy import NOT_GIVEN, Policy, Settings
from .store import Store, Visit

WARM_BATCH = 500
Load = Callable[[], object]
LoadMany = Callable[[list[str]], object]
# The keys whose loader or writer is running this code. Each set is emptied as that function returns.
_inside: ContextVar[tuple[set[tuple[bytes, str]], ...]] = ContextVar("redislock_cache", default=())


class LoadFailed(LockError):
    """The load that this caller was waiting for raised, in another thread, task or process."""


class Guard(Store):
    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__(session, settings)
        self.flights = Flights(session.runtime, settings.max_loads)

    def leave(self, visit: Visit, refreshed: bool = False) -> Steps[None]:
        if visit.flight:
            self.flights.land(visit.flight)
        if visit.refreshing:
            self.flights.end_refresh(visit.refreshing, visit, refreshed)
        yield from self.give_back(visit)

    def resolve(
        self, visit: Visit, key: str, load: Load, policy: Policy, found: Found | Failure | None
    ) -> Steps[bytes | None]:
        """The entry, when the first read was anything but a fresh hit. None stands for the fallback."""
        started = now()
        deadline = started + policy.timeout
        while True:
            if isinstance(found, Found) and found.fresh_for > -policy.stale:
                return (yield from self._serve(visit, key, load, policy, found))
            if isinstance(found, Failure) and policy.fallback is not NOT_GIVEN:
                return None
            if found is None and policy.bloom and not (yield from policy.bloom._test(self.session, key)):
                return entries.NOTHING

            self._refuse_nesting(key)
            own = visit.flight = Flight(key)
            # One who holds something soon waits in Redis instead, where a cycle can be seen.
            down = isinstance(found, Failure)
            at_most = FIRST_LOOK if not down and held_by_caller(self.session) else math.inf
            flight = yield from self.flights.join(own, deadline, any(_inside.get()), at_most)
            if flight is own:
                yield from self._lead(visit, own, load, policy, started, down)
                yield from self.leave(visit)
            outcome = flight.outcome
            if isinstance(outcome, Exception):
                raise LoadFailed(f"the load of {key!r} failed with {type(outcome).__qualname__}") from outcome
            # A follower that came late may have come after an invalidation that the leader did not see.
            if flight is own or (outcome and outcome.valid_at >= started):
                return outcome.entry if outcome else None
            found = yield from self.read(key, policy)

    def _lead(
        self, visit: Visit, flight: Flight, load: Load, policy: Policy, started: float, down: bool
    ) -> Steps[None]:
        """Sets the flight's outcome, unless the fallback is to be served."""
        key, answer, deadline = flight.key, None, started + policy.timeout
        try:
            answer = None if down else (yield from self.claim(visit, key, 0, deadline, now() - started))
        except LockUnavailable as error:
            self.session.require_open()
            log.warning("%s. Loading without the cache", error)
            yield from self.give_back(visit)
        if isinstance(answer, str):
            flight.outcome = LoadFailed(f"the load of {key!r} failed in another process with {answer}")
            raise flight.outcome
        if not answer and policy.fallback is not NOT_GIVEN:
            return
        if not answer:
            yield from self.flights.await_permit(flight, deadline)
        try:
            flight.outcome = yield from self._load(key, load, policy, answer)
        except Exception as error:
            flight.outcome = error if _is_shared(error) else None  # None: a follower takes over
            raise

    def _load(self, key: str, load: Load, policy: Policy, claim: Claim | Found | None) -> Steps[Found]:
        """Without a claim, nothing is stored."""
        if isinstance(claim, Found):
            return claim
        began = now()
        try:
            entry = yield from invoke(
                partial(policy.entry, key, (yield from self._invoke(load, [key], [claim] if claim else [])))
            )
        except Exception as error:
            if claim and _is_shared(error):
                yield from self.report(claim, error)
            raise
        sent = now()
        stored = claim and (yield from self.fill([claim], [entry], policy))
        return Found(entry, 0, sent if stored == [True] else began)

    def _serve(self, visit: Visit, key: str, load: Load, policy: Policy, found: Found) -> Steps[bytes]:
        """An entry that may be served, and refreshed if it is due."""
        due = found.fresh_for <= policy.refresh_early and found.entry != entries.NOTHING
        visit.refreshing = key
        if not due or self._is_inside(key) or not self.flights.start_refresh(key, visit):
            return found.entry
        if found.fresh_for <= 0:
            return (yield from self._refresh(visit, key, load, policy)) or found.entry
        self.session.runtime.start(self._refresh(visit, key, load, policy), partial(self.leave, visit))
        return found.entry

    def _refresh(self, visit: Visit, key: str, load: Load, policy: Policy) -> Steps[bytes | None]:
        found = None
        try:
            answer = yield from self.claim(visit, key, policy.refresh_early, deadline=0)
            found = None if isinstance(answer, str) else (yield from self._load(key, load, policy, answer))
        except Exception as error:
            if from_signal_handler(error):
                raise
            if not isinstance(error, LockTimeout):  # which says that someone else is at it
                log.warning("the refresh of cache key %r failed, so the old value stays", key, exc_info=error)
        yield from self.leave(visit, refreshed=found is not None)
        return found.entry if found else None

    def write(
        self, visit: Visit, key: str, writer: Load, timeout: Duration | None, policy: Policy | None
    ) -> Steps[object]:
        self._refuse_nesting(key)
        claim = yield from self.begin_write(visit, key, now() + timeout_seconds(timeout))
        try:
            result = yield from self._invoke(writer, [key], [claim])
            entry = (yield from invoke(partial(policy.entry, key, result))) if policy else b""
        except Exception:
            yield from self.end_write(visit, claim, b"", b"0")
            raise
        ttl = policy.lifetime(entry)[1] if policy else b"0"
        if not (yield from self.end_write(visit, claim, entry, ttl)):
            raise LockLost(
                f"the write of {key!r} ran and its value is invalidated, but it lost its lock", name=key
            )
        return result

    def warm(self, visit: Visit, keys: Iterable[str], load_many: LoadMany, policy: Policy) -> Steps[int]:
        if isinstance(keys, str):
            raise TypeError(f"warm takes a list of keys, not the one key {shown(keys)}")
        stored, remaining = 0, (yield from invoke(lambda: iter(keys)))
        while batch := (yield from invoke(lambda: dict.fromkeys(itertools.islice(remaining, WARM_BATCH)))):
            if claims := (yield from self.claim_all(visit, list(batch))):
                stored += yield from self._warm_batch(claims, load_many, policy)
            yield from self.give_back(visit)
        return stored

    def _warm_batch(self, claims: list[Claim], load_many: LoadMany, policy: Policy) -> Steps[int]:
        by_key = {claim.keys.name: claim for claim in claims}
        values = yield from self._invoke(partial(load_many, list(by_key)), by_key, claims)
        if not isinstance(values, Mapping):
            raise TypeError(f"load_many must return a dict by key, not a {type(values).__name__}")
        filled = yield from invoke(
            lambda: {key: policy.entry(key, values[key]) for key in by_key if key in values}
        )
        replies = yield from self.fill([by_key[key] for key in filled], list(filled.values()), policy)
        if failure := next((reply for reply in replies if isinstance(reply, Failure)), None):
            raise self.transport.unavailable("warm the cache", failure)
        return replies.count(True)

    def _invoke(self, function: Load, keys: Iterable[str], claims: list[Claim]) -> Steps[object]:
        if claims:
            note_holds(claims, encloses=True)
        running = {(self.settings.keyspace.prefix, key) for key in keys}
        try:
            _inside.set((*filter(None, _inside.get()), running))
            return (yield from invoke(function))
        finally:
            running.clear()

    def _is_inside(self, key: str) -> bool:
        return any((self.settings.keyspace.prefix, key) in running for running in _inside.get())

    def _refuse_nesting(self, key: str) -> None:
        if self._is_inside(key):
            raise Deadlock(
                f"cache key {key!r} is used inside its own loader or writer; read the database there"
            )


def _is_shared(error: Exception) -> bool:
    """With those who wait for the load. After what befell only its caller, they load for themselves."""
    return not isinstance(error, Deadlock) and not from_signal_handler(error)
