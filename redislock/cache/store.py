"""One cache's changes to Redis, for one session: claims, fills, writes and invalidations."""

from __future__ import annotations

import enum
import sys
from collections.abc import Sequence
from functools import partial

from ..api.blocks import running_task
from ..errors import LockTimeout, LockUnavailable
from ..locks import sites
from ..locks.cleanup import GRACE
from ..locks.keys import encode_name
from ..locks.line import TOO_SLOW, wait_in_line
from ..locks.protocol import Granted
from ..locks.session import Session
from ..locks.state import Claim
from ..runtime import Steps, T, Wakeup, now
from ..transport import Failure, Request
from . import entries, protocol
from .counts import Tally
from .entries import Found, Packed, Tags
from .flights import Flight
from .local import TAG_MESSAGE, Shelf
from .policy import Policy, Settings
from .reader import RESTARTED, Reader
from .snapshots import prepare, swept_run

RETRY_FOR = 5.0  # an invalidation; longer than the pause after a replica has left
OUTAGE_SIZE = 10_000
NO_VALUE = Packed(b"", 0, b"0")


class NoClaim(enum.Enum):
    BUSY = enum.auto()
    HAS_VALUE = enum.auto()  # which must be read
    LOAD_FAILED = enum.auto()  # the one that we waited for, in another process


class Visit:
    """What one call has begun, so that it can be finished or given back however the call ends."""

    def __init__(self) -> None:
        self.started = now()
        self.has_missed = self.has_waited = False
        self.flight: Flight | None = None
        self.refreshing: str | None = None
        self.claims: list[Claim] = []
        self.loaded: dict[str, bytes] = {}
        self.owed: Sequence[Request[bool]] = ()  # invalidations that must be sent even if the caller leaves


class Store:
    def __init__(self, session: Session, settings: Settings, tally: Tally) -> None:
        self.session, self.settings, self.tally = session, settings, tally
        self.reader = Reader(session, settings)
        self.transport, self.local = self.reader.transport, self.reader.local
        self.outage = Shelf(OUTAGE_SIZE, settings.outage_ttl)  # what was loaded while Redis was down

    def forget(self, name: str) -> None:
        self.local.drop(name)
        self.outage.drop(name)

    def count_wait(self, visit: Visit) -> None:
        self.tally.add(waits=not visit.has_waited)
        visit.has_waited = True

    def _new_claim(self, visit: Visit, key: str, writes: bool = False) -> Claim:
        """It belongs to no lease, so its loss is no event: an invalidation is meant to void it."""
        where = sites.where(sites.of_frame(sys._getframe()), running_task())
        options = self.settings.writer if writes else self.settings.loader
        return self.session.new_claim(
            self.settings.keyspace.load_keys(key), options, visit.claims.append, where
        )

    def claim(
        self, visit: Visit, key: str, tags: Tags, margin: float, deadline: float
    ) -> Steps[Claim | Found | NoClaim]:
        """The right to load the key, unless it has a value that is fresh for `margin`."""
        claim, ask = self._new_claim(visit, key), partial(protocol.claim, margin)
        run = swept_run(self.transport, self.settings.keyspace, claim.keys.slot)
        try:
            # A pushed grant is not trusted, because a writer may have stored a value before the hand-over.
            reply = yield from wait_in_line(
                self.session, self.transport, claim, deadline, ask, False, now() - visit.started
            )
        finally:
            if claim.waited:
                self.count_wait(visit)
        if not reply:
            return claim
        if not isinstance(reply, protocol.Loaded):
            raise _still_busy(key)
        if not reply.found:
            return NoClaim.LOAD_FAILED
        if tags or entries.is_tagged(reply.found.entry):
            return NoClaim.HAS_VALUE
        shard = self.transport.shard(claim.keys.slot)
        failure = (yield from shard.verify()) if shard and shard.unverified else None
        if not run or swept_run(self.transport, self.settings.keyspace, claim.keys.slot) is not run:
            failure = RESTARTED
        if failure:
            raise self.transport.unavailable(f"read cache key {key!r}", failure)
        return reply.found

    def claim_all(
        self, visit: Visit, keys: list[str], retry_for: float
    ) -> Steps[dict[str, Claim | NoClaim | Failure]]:
        """It does not wait for those that others are loading or writing."""
        claims = [self._new_claim(visit, key) for key in keys]
        requests = [protocol.claim(0, claim.keys, claim.owner, claim.options, b"") for claim in claims]
        replies = yield from self.transport.request_many(requests, now() + retry_for)
        self.session.require_open()
        answers: dict[str, Claim | NoClaim | Failure] = {}
        for key, claim, reply in zip(keys, claims, replies, strict=True):
            if isinstance(reply, Failure):
                answers[key] = reply
            elif isinstance(reply, Granted):
                answers[key] = claim if self.session.accept(claim, reply) else TOO_SLOW
            else:
                claim.settle(not reply.resent)
                answers[key] = NoClaim.HAS_VALUE if isinstance(reply, protocol.Loaded) else NoClaim.BUSY
        return answers

    def fill(self, filled: dict[Claim, Packed], policy: Policy) -> Steps[list[bool | Failure]]:
        """Stores each value if its claim still stands, and says whether it did."""
        claims, asked_at = list(filled), now()
        generation = self.reader.generation(claim.keys.slot for claim in claims)
        ends = [(b"value", each.entry, each.ttl_ms, each.stamps) for each in filled.values()]
        replies = yield from self._end_loads(claims, ends)
        if (
            len(filled) == 1
            and replies == [True]
            and not policy.slide
            and not (each := filled[claims[0]]).stamps
        ):
            life = each.fresh_for - policy.refresh_early
            self.local.put(claims[0].keys.name, each.entry, (), asked_at, life, generation)
        return replies

    def report(self, claim: Claim, error: Exception) -> Steps[list[bool | Failure]]:
        # Its type alone: the text of a database's error can hold anything, and this goes into Redis.
        return self._end_loads(
            [claim], [(b"failed", type(error).__qualname__.encode(), claim.options.ttl_ms)]
        )

    def _end_loads(
        self, claims: list[Claim], ends: Sequence[tuple[bytes, ...]]
    ) -> Steps[list[bool | Failure]]:
        requests = [protocol.fill(claim, *end) for claim, end in zip(claims, ends, strict=True)]
        replies = yield from self.transport.request_many(requests, 0)
        for claim, reply in zip(claims, replies, strict=True):
            claim.settle(reply is True)
        return replies

    def begin_write(self, visit: Visit, key: str, deadline: float) -> Steps[tuple[Claim, bool]]:
        """The claim, and whether the write may cache its result."""
        claim = self._new_claim(visit, key, writes=True)
        yield from prepare(self.transport, self.settings.keyspace, claim.keys.slot)
        if (yield from wait_in_line(self.session, self.transport, claim, deadline, protocol.write, True)):
            raise _still_busy(key)
        (begun,) = yield from self._invalidate({key: protocol.begin_write(claim, self.reader.channel)})
        if not begun.has_lock:
            raise LockUnavailable(f"the lock on cache key {key!r} was lost before the write began")
        visit.owed = [protocol.end_write(claim, self.reader.channel, NO_VALUE)]
        return claim, not begun.resent

    def end_write(self, visit: Visit, claim: Claim, value: Packed = NO_VALUE) -> Steps[bool]:
        """Says whether the write had the key to itself throughout."""
        lasted = claim.schedule(now()) is not None
        claim.end()
        end = protocol.end_write(claim, self.reader.channel, value)
        (had_lock,) = yield from self._invalidate({claim.keys.name: end}, visit)
        claim.settle()
        return lasted and had_lock

    def invalidate(self, visit: Visit, keys: Sequence[str]) -> Steps[object]:
        keyspace, channel = self.settings.keyspace, self.reader.channel
        requests = {each.name: protocol.invalidate(each, channel) for each in map(keyspace.load_keys, keys)}
        visit.owed = [*requests.values()]
        return (yield from self._invalidate(requests, visit))

    def invalidate_tags(self, visit: Visit, tags: Sequence[str]) -> Steps[object]:
        keyspace, channel, messages = self.settings.keyspace, self.reader.channel, map(_message, tags)
        requests = {
            each: protocol.invalidate_tag(keyspace, tag, channel, each)
            for tag, each in zip(tags, messages, strict=True)
        }
        visit.owed = [*requests.values()]
        return (yield from self._invalidate(requests, visit))

    def _invalidate(self, requests: dict[str, Request[T]], owing: Visit | None = None) -> Steps[list[T]]:
        """By the name under which the local tier drops it."""
        for name in requests:
            self.forget(name)
        try:
            sending = self.transport.request_many([*requests.values()], now() + RETRY_FOR)
            replies = yield from self.session.cleanup.counted(sending)
        finally:
            for name in requests:
                self.forget(name)
        if owing:
            owing.owed = ()
        for (name, request), reply in zip(requests.items(), replies, strict=True):
            if isinstance(reply, Failure):
                what = (
                    f"tag {name.removeprefix(TAG_MESSAGE)!r}"
                    if name.startswith(TAG_MESSAGE)
                    else f"cache key {name!r}"
                )
                raise self.transport.unavailable(f"invalidate {what}", reply, request.kind.script)
        return [reply for reply in replies if not isinstance(reply, Failure)]

    def give_back(self, visit: Visit) -> Steps[None]:
        """Waits only briefly, and may be run again."""

        def send(requests: Sequence[Request[bool]], sent: Wakeup) -> Steps[None]:
            yield from self.transport.request_many(requests, now() + RETRY_FOR)
            self.local.clear()
            sent.set()

        for claim in visit.claims:
            claim.end()
        done = self.session.cleanup.undo([claim for claim in visit.claims if not claim.settled])
        if visit.owed:
            done = Wakeup().until(now() + GRACE)
            self.session.runtime.spawn(self.session.cleanup.counted(send(visit.owed, done)))
        visit.claims, visit.owed = [], ()
        yield done


def _message(tag: str) -> str:
    encode_name(tag, "a tag")
    return TAG_MESSAGE + tag


def _still_busy(key: str) -> LockTimeout:
    return LockTimeout(f"cache key {key!r} is still being loaded or written by another caller", name=key)
