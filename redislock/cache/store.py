"""One cache's dealings with Redis, for one session."""

import sys
from functools import partial

from ..api.blocks import running_task
from ..errors import LockTimeout, LockUnavailable
from ..locks import sites
from ..locks.acquire import wait_in_line
from ..locks.cleanup import GRACE
from ..locks.keys import LockKeys
from ..locks.protocol import Granted
from ..locks.session import Session
from ..locks.state import Claim
from ..runtime import Steps, Wakeup, log, now
from ..transport import DOWN, Failure, Request, Shard
from . import entries, protocol
from .entries import Found
from .flights import Flight
from .local import LocalTier
from .policy import Policy, Settings
from .snapshots import prepare, sweep, swept_run

REST = 1.0  # for which reads leave alone a shard that has failed
RETRY_FOR = 5.0  # an invalidation; longer than the pause after a replica has left


class Visit:
    """What one call has begun, so that it can be finished or given back however the call ends."""

    def __init__(self) -> None:
        self.flight: Flight | None = None
        self.refreshing: str | None = None
        self.claims: list[Claim] = []
        self.owed: Request[bool] | None = None  # an invalidation that must be sent even if the caller leaves


class Store:
    def __init__(self, session: Session, settings: Settings) -> None:
        self.session, self.transport, self.settings = session, session.servers.only("a cache"), settings
        self.local = LocalTier(settings.local_size)
        self._resting: dict[Shard | None, float] = {}
        # Channels span databases.
        self._channel = settings.keyspace.channel(b"invalidated:%d" % self.transport.site.target.database)
        if settings.local_size:
            self.transport.subscribe(self._channel, self.local)

    def _generation(self, slot: int) -> int | None:
        """What to give the local tier with the reply to a request that is about to be sent."""
        shard = self.settings.local_size and self.transport.shard(slot)
        return self.local.generation if shard and shard.hears(self._channel) else None

    def read(self, key: str, policy: Policy) -> Steps[Found | Failure | None]:
        """A Failure means that Redis is of no use just now."""
        slot, value_key = protocol.locate(self.settings.keyspace, key)
        shard = self.transport.shard(slot)
        if self._resting and shard in self._resting:
            if now() < self._resting[shard]:
                return Failure(DOWN, "it failed a moment ago")
            self._resting[shard] = now() + REST  # this caller tries it for all
        if shard and shard.unverified and (failure := (yield from shard.verify())):
            return self._failed(key, shard, failure)

        keyspace, transport = self.settings.keyspace, self.transport
        run = swept_run(transport, keyspace, slot)
        if policy.plain and run:
            found = yield from transport.request(protocol.get(slot, value_key), 0)
            if type(found) is Failure:
                return self._failed(key, shard, found)
            if self._resting:
                self._resting.pop(shard, None)
            is_whole = (
                found is None or found.entry.startswith(entries.PLAIN) or found.entry == entries.NOTHING
            )
            if is_whole and swept_run(transport, keyspace, slot) is run:
                return found

        generation, asked_at = self._generation(slot), now()
        request = protocol.read(slot, value_key, policy.ttl + policy.stale if policy.sliding else 0)
        reply = yield from transport.request(request, 0)
        if isinstance(reply, Failure):
            return self._failed(key, shard, reply)
        self._resting.pop(shard, None)
        if not run or swept_run(transport, keyspace, slot) is not run:  # a server that we did not know
            failure = yield from sweep(transport, keyspace, slot)
            return self._failed(key, shard, failure) if failure else (yield from self.read(key, policy))
        if reply is None or (fresh_for := entries.fresh_for(key, *reply)) is None:
            return None
        # A local hit cannot slide the expiry or start a refresh, so Redis must be asked again in time.
        life = fresh_for / 2 if policy.sliding else fresh_for - policy.refresh_early
        self.local.put(key, reply[0], asked_at, life, generation)
        return Found(reply[0], fresh_for, asked_at)

    def _failed(self, key: str, shard: Shard | None, failure: Failure) -> Failure:
        error = self.transport.unavailable(f"read cache key {key!r}", failure)
        if not failure.transient:  # a mistake, and not an outage
            raise error
        if failure.unreachable:
            if shard not in self._resting:
                log.warning("%s. Loading without the cache", error)
            self._resting = {each: until for each, until in self._resting.items() if until > now() - 60}
            self._resting[shard] = now() + REST
        return failure

    def _new_claim(self, visit: Visit, key: str, writes: bool = False) -> Claim:
        """It belongs to no lease, so its loss is no event: an invalidation is meant to void it."""
        where = sites.where(sites.of_frame(sys._getframe()), running_task())
        options = self.settings.writer if writes else self.settings.loader
        return self.session.new_claim(
            self.settings.keyspace.load_keys(key), options, visit.claims.append, where
        )

    def claim(
        self, visit: Visit, key: str, margin: float, deadline: float, waited: float = 0
    ) -> Steps[Claim | Found | str]:
        """The right to load the key; or else its value, or why the load that we waited for failed."""
        claim, ask = self._new_claim(visit, key), partial(protocol.claim, margin)
        run = swept_run(self.transport, self.settings.keyspace, claim.keys.slot)
        # A pushed grant is not trusted, because a writer may have stored a value before the hand-over.
        reply = yield from wait_in_line(
            self.session, self.transport, claim, deadline, ask, trust_pushes=False, waited=waited
        )
        if not reply:
            return claim
        if not isinstance(reply, protocol.Loaded):
            raise _still_busy(key)
        if isinstance(reply.outcome, Found):
            shard = self.transport.shard(claim.keys.slot)
            failure = (yield from shard.verify()) if shard and shard.unverified else None
            if not run or swept_run(self.transport, self.settings.keyspace, claim.keys.slot) is not run:
                failure = Failure(DOWN, "it has just restarted")
            if failure:
                raise self.transport.unavailable(f"read cache key {key!r}", failure)
        return reply.outcome

    def claim_all(self, visit: Visit, keys: list[str]) -> Steps[list[Claim]]:
        """The claims on those keys that have no value, and that nobody is loading or writing."""
        claims, granted = [self._new_claim(visit, key) for key in keys], []
        for claim in claims:
            if (yield from prepare(self.transport, self.settings.keyspace, claim.keys.slot)):
                break
        requests = [protocol.claim(0, claim.keys, claim.owner, claim.options, b"") for claim in claims]
        replies = yield from self.transport.request_many(requests, now() + RETRY_FOR)
        for claim, reply in zip(claims, replies, strict=True):
            if isinstance(reply, Failure):
                raise self.transport.unavailable(f"warm cache key {claim.keys.name!r}", reply, protocol.CLAIM)
            if not isinstance(reply, Granted):
                claim.settle(not reply.resent)
            elif self.session.accept(claim, reply):
                granted.append(claim)
        return granted

    def fill(self, claims: list[Claim], filled: list[bytes], policy: Policy) -> Steps[list[bool | Failure]]:
        """Stores each entry if its claim still stands, and says whether it did."""
        lifetimes = [policy.lifetime(entry) for entry in filled]
        outcomes = [(b"value", entry, ttl) for entry, (_, ttl) in zip(filled, lifetimes, strict=True)]
        generation, asked_at = self._generation(claims[0].keys.slot) if len(claims) == 1 else None, now()
        replies = yield from self._end_loads(claims, outcomes)
        if replies == [True] and not policy.sliding:
            life = lifetimes[0][0] - policy.refresh_early
            self.local.put(claims[0].keys.name, filled[0], asked_at, life, generation)
        return replies

    def report(self, claim: Claim, error: Exception) -> Steps[object]:
        # Its type alone: the text of a database's error can hold anything, and this goes into Redis.
        return self._end_loads(
            [claim], [(b"failed", type(error).__qualname__.encode(), claim.options.ttl_ms)]
        )

    def _end_loads(
        self, claims: list[Claim], ends: list[tuple[bytes, bytes, bytes]]
    ) -> Steps[list[bool | Failure]]:
        requests = [protocol.fill(claim, *end) for claim, end in zip(claims, ends, strict=True)]
        replies = yield from self.transport.request_many(requests, 0)
        for claim, reply in zip(claims, replies, strict=True):
            claim.settle(reply is True)
        return replies

    def begin_write(self, visit: Visit, key: str, deadline: float) -> Steps[Claim]:
        claim = self._new_claim(visit, key, writes=True)
        yield from prepare(self.transport, self.settings.keyspace, claim.keys.slot)
        if (yield from wait_in_line(self.session, self.transport, claim, deadline, protocol.write, True)):
            raise _still_busy(key)
        if not (yield from self._invalidate(visit, claim.keys, claim.owner, b"begin", claim.options.ttl_ms)):
            raise LockUnavailable(f"the lock on cache key {key!r} was lost before the write began")
        visit.owed = protocol.invalidate(claim.keys, self._channel, claim.owner, b"end", b"0", b"")
        return claim

    def end_write(self, visit: Visit, claim: Claim, entry: bytes, ttl: bytes) -> Steps[bool]:
        """Says whether the write had the key to itself throughout."""
        lasted = claim.schedule(now()) is not None
        claim.end()
        lasted &= yield from self._invalidate(visit, claim.keys, claim.owner, b"end", ttl, entry)
        claim.settle()
        return lasted

    def invalidate(self, visit: Visit, key: str) -> Steps[object]:
        return self._invalidate(visit, self.settings.keyspace.load_keys(key))

    def _invalidate(self, visit: Visit, keys: LockKeys, *write: bytes) -> Steps[bool]:
        self.local.drop(keys.name)
        request = protocol.invalidate(keys, self._channel, *write)
        visit.owed = visit.owed if write else request
        try:
            reply = yield from self.session.cleanup.counted(
                self.transport.request(request, now() + RETRY_FOR)
            )
        finally:
            self.local.drop(keys.name)
        visit.owed = None
        if isinstance(reply, Failure):
            raise self.transport.unavailable(
                f"invalidate cache key {keys.name!r}", reply, protocol.INVALIDATE
            )
        return reply

    def give_back(self, visit: Visit) -> Steps[None]:
        """Waits only briefly, and may be run again."""

        def send(request: Request[bool], sent: Wakeup) -> Steps[None]:
            yield from self.transport.request(request, now() + RETRY_FOR)
            self.local.clear()
            sent.set()

        for claim in visit.claims:
            claim.end()
        done = self.session.cleanup.undo([claim for claim in visit.claims if not claim.settled])
        if visit.owed:
            done = Wakeup().until(now() + GRACE)
            self.session.runtime.spawn(self.session.cleanup.counted(send(visit.owed, done)))
        visit.claims, visit.owed = [], None
        yield done


def _still_busy(key: str) -> LockTimeout:
    return LockTimeout(f"cache key {key!r} is still being loaded or written by another caller", name=key)
