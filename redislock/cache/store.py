"""The cache's requests to Redis. These are operations, like those of core."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..core import acquire, release
from ..core.calls import DOWN, SILENT, Call, Failure, Word, evalsha, pack
from ..core.clock import now
from ..core.engine import Engine
from ..core.holds import Hold
from ..core.keys import Place, encode_name, slot_of
from ..core.lease import BaseLease
from ..core.listener import POLL
from ..core.node import Node
from ..core.options import PATIENCE, milliseconds
from ..core.replicas import FAILING_OVER
from ..core.runtime import Steps, log
from ..errors import LockTimeout, LockUnavailable
from . import entries
from .entries import Found
from .local import LocalTier
from .policy import Policy, Settings
from .scripts import CLAIM, FILL, INVALIDATE, READ

REST = 1.0  # for which reads leave alone a node that has failed
LOOK_EVERY = 0.1  # at whether a primary with replicas is being replaced
RETRY_FOR = 5.0  # an invalidation; longer than the pause after a replica has left
_LOCK_KEYS = (b"load:", None, b"load-queue:", b"load-lapses:", b"load-waiters:", b"load-sharers:")


class Claim(Hold):
    """The right to load a key. Asking for it returns the value, if there is one by then."""

    __slots__ = ("asked_at", "margin", "value_keys")
    script = CLAIM
    trusts_pushes = False  # a writer may have stored a value before the hand-over

    def __init__(self, value_keys: tuple[bytes, bytes], margin: float, *hold: Any) -> None:
        super().__init__(*hold)
        self.value_keys, self.margin = value_keys, milliseconds(margin)
        self.asked_at = 0.0

    def acquisition(self, heartbeat: bytes) -> bytes:
        self.asked_at = now()
        arguments = self.owner, self.mode, self.options.ttl_ms, heartbeat, self.margin
        return evalsha(CLAIM, self.place, *arguments, more_keys=self.value_keys)


class Store:
    """One cache on one engine."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.router, self.settings = engine, engine.router, settings
        self.local = LocalTier(settings.local_size)
        self._resting: dict[Node | None, float] = {}
        database = int(engine.config.targets[0].seeds[0].settings.get("db") or 0)
        self._channel = settings.keyspace.channel(b"invalidated:%d" % database)  # channels span databases
        if settings.local_size:
            with engine.runtime.mutex:
                engine.follow(self._channel, self.local)

    def _locate(self, key: str) -> tuple[int, bytes, bytes]:
        """Slot, stem and name. Each key holds the mark that no lock's name can, so none is a lock's."""
        name, keyspace = encode_name(key, "a cache key"), self.settings.keyspace
        slot = slot_of(keyspace.prefix + name)
        return slot, keyspace.stem(slot), name

    def _place(self, key: str) -> tuple[Place, tuple[bytes, bytes]]:
        slot, stem, name = self._locate(key)
        keys = tuple(stem + kind + name if kind else stem + b"fence" for kind in _LOCK_KEYS)
        place = Place(key, slot, keys[0], pack(keys).partition(b"\n")[2])
        return place, (stem + b"value:" + name, stem + b"failures:" + name)

    def _generation(self, slot: int) -> int | None:
        """What to give the local tier with the reply to a request that is about to be sent."""
        node = self.settings.local_size and self.router.topology.node_for(slot)
        if not node:
            return None
        node.listener.wake()
        return None if node.listener.address is POLL else self.local.generation

    def read(self, key: str, policy: Policy) -> Steps[Found | Failure | None]:
        """A Failure means that Redis is of no use just now."""
        slot, stem, name = self._locate(key)
        node = self.router.topology.node_for(slot)
        if self._resting and node in self._resting:
            if now() < self._resting[node]:
                return Failure(DOWN, "it failed a moment ago")
            self._resting[node] = now() + REST  # this caller tries it for all
        if node and now() > node.replicas.looked_at + LOOK_EVERY and node.replicas.demanding:
            if failure := (yield from node.replicas.look()):
                self.router.topology.suspect(node)
                return self._failed(key, node, failure)
        elif node and node.replicas.missing:
            return FAILING_OVER

        value_key, asked_at = stem + b"value:" + name, now()
        if policy.plain:
            reply = yield from self.router.request(
                Call(b"*2\r\n$3\r\nGET\r\n$%d\r\n%b\r\n" % (len(value_key), value_key), slot), 0
            )
            if type(reply) is Failure:
                return self._failed(key, node, reply)
            if self._resting:
                self._resting.pop(node, None)
            if reply is None:
                return None
            if reply.startswith(entries.PLAIN) or reply == entries.NOTHING:
                return tuple.__new__(Found, (reply, math.inf, asked_at))

        generation = self._generation(slot)
        slide = milliseconds(policy.ttl + policy.stale) if policy.sliding else b"0"
        reply = yield from self.router.request(
            Call(pack((b"EVALSHA", READ.sha, 1, value_key, slide)), slot, READ), 0
        )
        if isinstance(reply, Failure):
            return self._failed(key, node, reply)
        self._resting.pop(node, None)
        fresh_for = reply and entries.fresh_for(key, *reply)
        if fresh_for is None:
            return None
        # A local hit cannot slide the expiry or start a refresh, so Redis must be asked again in time.
        life = fresh_for / 2 if policy.sliding else fresh_for - policy.refresh_early
        self.local.put(key, reply[0], asked_at, life, generation)
        return Found(reply[0], fresh_for, asked_at)

    def _failed(self, key: str, node: Node | None, failure: Failure) -> Failure:
        error = self.router.unavailable(f"read cache key {key!r}", failure)
        if not failure.transient:  # a mistake, and not an outage
            raise error
        if failure.code in (DOWN, SILENT):
            if node not in self._resting:
                log.warning("%s. Loading without the cache", error)
            current = (None, *self.router.topology.nodes.values())
            self._resting = {each: until for each, until in self._resting.items() if each in current}
            self._resting[node] = now() + REST
        return failure

    def new_lease(self, writes: bool = False) -> BaseLease:
        # It is never granted in core's sense, so its loss is no event: an invalidation is meant to void it.
        return BaseLease(self.engine, (), self.settings.writer if writes else self.settings.loader)

    def _new_claim(self, lease: BaseLease, key: str, margin: float) -> Any:
        place, value_keys = self._place(key)
        return self.engine.new_hold(lease, place, partial(Claim, value_keys, margin))

    def claim(self, lease: BaseLease, key: str, margin: float, deadline: float) -> Steps[Found | str | None]:
        """None once the lease may load; else the value, or why the load that it waited for failed."""
        claim = self._new_claim(lease, key, margin)
        refusal = yield from acquire.take(self.engine, claim, deadline)
        if not refusal:
            return None
        if refusal[0] == b"failed":
            return str(refusal[1].decode(errors="replace"))
        if refusal[0] != b"value":
            raise LockTimeout(f"cache key {key!r} is still being loaded or written by another caller")
        node = self.router.topology.node_for(claim.place.slot)
        if node and node.replicas.missing:
            raise self.router.unavailable(f"read cache key {key!r}", FAILING_OVER)
        return Found(refusal[1], 0, claim.asked_at)

    def claim_all(self, lease: BaseLease, keys: list[str]) -> Steps[list[Claim]]:
        """The claims on those keys that have no value, and that nobody is loading or writing."""
        claims = [self._new_claim(lease, key, 0) for key in keys]
        commands = [(claim.place.slot, claim.acquisition(b"")) for claim in claims]
        replies, resent = yield from self.router.request_all(
            CLAIM, commands, now() + RETRY_FOR, PATIENCE, True
        )
        granted = []
        for claim, reply in zip(claims, replies, strict=True):
            if isinstance(reply, Failure):
                raise self.router.unavailable(f"warm cache key {claim.place.name!r}", reply, CLAIM)
            if isinstance(reply, list):
                claim.settled = not resent
            elif self.engine.accept(claim, reply, claim.asked_at):
                granted.append(claim)
        return granted

    def fill(self, claims: list[Any], filled: list[bytes], policy: Policy) -> Steps[list[Any]]:
        """Stores each entry if its claim still stands. Returns 1, 0 or a Failure for each."""
        lifetimes = [policy.lifetime(entry) for entry in filled]
        outcomes = [(b"value", entry, ttl) for entry, (_, ttl) in zip(filled, lifetimes, strict=True)]
        generation, asked_at = self._generation(claims[0].place.slot) if len(claims) == 1 else None, now()
        replies = yield from self._end_loads(claims, outcomes)
        if replies == [1] and not policy.sliding:
            life = lifetimes[0][0] - policy.refresh_early
            self.local.put(claims[0].place.name, filled[0], asked_at, life, generation)
        return replies

    def report(self, lease: BaseLease, error: Exception) -> Steps[list[Any]]:
        # Its type alone: the text of a database's error can hold anything, and this goes into Redis.
        outcome = b"failed", type(error).__qualname__, lease._options.ttl_ms
        return self._end_loads(lease._holds, [outcome])

    def _end_loads(self, claims: list[Any], outcomes: list[Any]) -> Steps[list[Any]]:
        commands = [
            (
                claim.place.slot,
                evalsha(FILL, claim.place, claim.owner, claim.fence, *outcome, more_keys=claim.value_keys),
            )
            for claim, outcome in zip(claims, outcomes, strict=True)
        ]
        replies, _ = yield from self.router.request_all(FILL, commands, 0, RETRY_FOR)
        for claim, reply in zip(claims, replies, strict=True):
            claim.settled = reply == 1
        return replies

    def begin_write(self, lease: BaseLease, key: str, deadline: float) -> Steps[None]:
        hold = self.engine.new_hold(lease, self._place(key)[0])
        if (yield from acquire.take(self.engine, hold, deadline)):
            raise LockTimeout(f"cache key {key!r} is still being loaded or written by another caller")
        if not (yield from self.invalidate(key, hold.owner, b"begin", hold.options.ttl_ms)):
            raise LockUnavailable(f"the lock on cache key {key!r} was lost before the write began")

    def end_write(self, lease: BaseLease, key: str, entry: bytes, ttl: bytes) -> Steps[bool]:
        """Says whether the write had the key to itself throughout."""
        lasted = not lease.lost
        release.let_go(self.engine, lease)
        (hold,) = lease._holds
        lasted &= yield from self.invalidate(key, hold.owner, b"end", ttl, entry)
        hold.settled = True
        return lasted

    def invalidate(self, key: str, *write: Word) -> Steps[bool]:
        place, value_keys = self._place(key)
        self.local.drop(key)
        payload = evalsha(INVALIDATE, place, self._channel, key, *write, more_keys=value_keys)
        call = Call(payload, place.slot, INVALIDATE, durable=True)
        self.engine.chores += 1
        try:
            reply = yield from self.router.request(call, now() + RETRY_FOR)
        finally:
            self.engine.chores -= 1
            self.local.drop(key)
        if isinstance(reply, Failure):
            raise self.router.unavailable(f"invalidate cache key {key!r}", reply, INVALIDATE)
        return reply == 1 or (call.resent and b"end" in write)
