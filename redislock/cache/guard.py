"""What happens when a key is missing, stale or being written."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from ..core import release
from ..core.calls import Failure
from ..core.clock import now
from ..core.engine import Engine
from ..core.lease import BaseLease
from ..core.runtime import log
from ..errors import Deadlock, LockError, LockLost, LockTimeout, LockUnavailable
from . import entries
from .entries import Found
from .flights import Flight, Flights
from .plans import Background, Finish, Invoke, Plan
from .policy import NOT_GIVEN, Policy, Settings
from .store import Store

WARM_BATCH = 500
Load = Callable[[], Any]
# The keys whose loader or writer is running this code. Each set is emptied as that function returns.
_inside: ContextVar[tuple[set[tuple[bytes, str]], ...]] = ContextVar("redislock_cache", default=())


class LoadFailed(LockError):
    """The load that this caller was waiting for raised, in another thread, task or process."""


class Guard(Store):
    def __init__(self, engine: Engine, settings: Settings) -> None:
        super().__init__(engine, settings)
        self.flights = Flights(engine.runtime, settings.max_loads)

    def resolve(self, key: str, load: Load, policy: Policy, found: Found | Failure | None) -> Plan[Any]:
        """The value, when the first read was anything but a fresh hit."""
        codec, started = self.settings.codec, now()
        deadline = started + policy.timeout
        while True:
            if isinstance(found, Found) and found.fresh_for > -policy.stale:
                entry = yield from self._serve(key, load, policy, found)
                return entries.decode(entry, codec)
            if isinstance(found, Failure) and policy.fallback is not NOT_GIVEN:
                return policy.fallback
            if found is None and policy.bloom and not (yield policy.bloom._test(self.engine, key)):
                return None

            self._refuse_nesting(key)
            own = Flight()
            try:
                flight = yield self.flights.join(key, own, deadline, nested=any(_inside.get()))
                if flight is own:
                    yield from self._lead(key, load, policy, own, deadline, isinstance(found, Failure))
            finally:
                self.flights.land(key, own)
            outcome = flight.outcome
            if isinstance(outcome, Exception):
                raise LoadFailed(f"the load of {key!r} failed with {type(outcome).__qualname__}") from outcome
            # A follower that came late may have come after an invalidation that the leader did not see.
            if outcome and (flight is own or outcome.valid_at >= started):
                return entries.decode(outcome.entry, codec)
            if flight is own:
                return policy.fallback
            found = yield self.read(key, policy)

    def _lead(
        self, key: str, load: Load, policy: Policy, flight: Flight, deadline: float, down: bool
    ) -> Plan[None]:
        """Sets the flight's outcome, unless the fallback is to be served."""
        lease = self.new_lease()
        try:
            try:
                answer = None if down else (yield self.claim(lease, key, 0, deadline))
            except LockUnavailable as error:
                self.engine.require_open()
                log.warning("%s. Loading without the cache", error)
                answer, down = None, True
                yield self._abandon(lease)
            if isinstance(answer, str):
                flight.outcome = LoadFailed(f"the load of {key!r} failed in another process with {answer}")
                raise flight.outcome
            if down and policy.fallback is not NOT_GIVEN:
                return
            if down:
                yield self.flights.await_permit(key, flight, deadline)
            try:
                flight.outcome = answer or (yield from self._load(key, load, policy, None if down else lease))
            except Exception as error:
                flight.outcome = error
                raise
        finally:
            self.flights.land(key, flight)
            yield self._abandon(lease)

    def _load(self, key: str, load: Load, policy: Policy, lease: BaseLease | None) -> Plan[Found]:
        began = now()
        try:
            entry = policy.entry(key, (yield from self._invoke(load, [key])))
        except Exception as error:
            if lease:
                yield Finish(self.report(lease, error))
            raise
        sent = now()
        stored = lease and (yield self.fill(lease._holds, [entry], policy))
        return Found(entry, 0, sent if stored == [1] else began)

    def _serve(self, key: str, load: Load, policy: Policy, found: Found) -> Plan[bytes]:
        """An entry that may be served, and refreshed if it is due."""
        due = found.fresh_for <= policy.refresh_early and found.entry != entries.NOTHING
        if not due or self._is_inside(key) or not self.flights.start_refresh(key):
            return found.entry
        if found.fresh_for > 0:
            yield Background(self._refresh(key, load, policy))
            return found.entry
        return (yield from self._refresh(key, load, policy)) or found.entry

    def _refresh(self, key: str, load: Load, policy: Policy) -> Plan[bytes | None]:
        lease, found = self.new_lease(), None
        try:
            answer = yield self.claim(lease, key, policy.refresh_early, deadline=0)
            found = answer if isinstance(answer, Found) else (yield from self._load(key, load, policy, lease))
        except Exception as error:
            if not isinstance(error, LockTimeout):  # which says that someone else is at it
                log.warning("the refresh of cache key %r failed, so the old value stays", key, exc_info=error)
        finally:
            self.flights.end_refresh(key, done=found is not None)
            yield self._abandon(lease)
        return found.entry if found else None

    def write(self, key: str, writer: Load, timeout: float, policy: Policy | None) -> Plan[Any]:
        self._refuse_nesting(key)
        lease, entry, ttl = self.new_lease(writes=True), b"", b"0"
        try:
            yield self.begin_write(lease, key, now() + timeout)
            try:
                result = yield from self._invoke(writer, [key])
                if policy:
                    entry = policy.entry(key, result)
                    _, ttl = policy.lifetime(entry)
            finally:
                lasted = yield Finish(self.end_write(lease, key, entry, ttl))
        finally:
            yield self._abandon(lease)
        if not lasted:
            raise LockLost(
                f"the write of {key!r} ran and its value is invalidated, but it lost the key's lock"
            )
        return result

    def warm(self, keys: Iterable[str], load_many: Callable[[list[str]], Any], policy: Policy) -> Plan[int]:
        if isinstance(keys, str):
            raise TypeError(f"warm takes a list of keys, not the one key {keys!r}")
        stored, remaining = 0, iter(keys)
        while batch := list(dict.fromkeys(itertools.islice(remaining, WARM_BATCH))):
            stored += yield from self._warm_batch(batch, load_many, policy)
        return stored

    def _warm_batch(
        self, keys: list[str], load_many: Callable[[list[str]], Any], policy: Policy
    ) -> Plan[int]:
        lease = self.new_lease()
        try:
            claims = yield self.claim_all(lease, keys)
            if not claims:
                return 0
            missing = [claim.place.name for claim in claims]
            values = yield from self._invoke(lambda: load_many(missing), missing)
            if not isinstance(values, Mapping):
                raise TypeError(f"load_many must return a dict by key, not a {type(values).__name__}")
            claims = [claim for claim in claims if claim.place.name in values]
            filled = [policy.entry(claim.place.name, values[claim.place.name]) for claim in claims]
            replies: list[Any] = yield self.fill(claims, filled, policy)
            if failure := next((reply for reply in replies if isinstance(reply, Failure)), None):
                raise self.router.unavailable("warm the cache", failure)
            return replies.count(1)
        finally:
            yield self._abandon(lease)

    def _abandon(self, lease: BaseLease) -> Finish:
        return Finish(release.abandon(self.engine, lease))

    def _invoke(self, function: Load, keys: list[str]) -> Plan[Any]:
        running = {(self.settings.keyspace.prefix, key) for key in keys}
        token = _inside.set((*filter(None, _inside.get()), running))
        try:
            return (yield Invoke(function))
        finally:
            running.clear()
            _inside.reset(token)

    def _is_inside(self, key: str) -> bool:
        return any((self.settings.keyspace.prefix, key) in running for running in _inside.get())

    def _refuse_nesting(self, key: str) -> None:
        if self._is_inside(key):
            raise Deadlock(
                f"cache key {key!r} is used inside its own loader or writer; read the database there"
            )
