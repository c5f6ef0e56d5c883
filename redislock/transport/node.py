"""One Redis server, and this client's few connections to it."""

from __future__ import annotations

import math
from typing import Protocol

from ..runtime import Source, Steps, now
from .endpoints import Endpoint
from .exchange import Exchange
from .failures import DOUBTED, UNREPLICATED, Failure
from .pool import Pool
from .resp import Reply, pack
from .site import Site
from .subscriber import Subscriber
from .trust import Grace, Inquiries, Run

VERIFY_EVERY = 0.1  # that a primary with replicas is not being replaced, for those who only read


class Shard(Protocol):
    """What the layers above may know of the server behind a slot."""

    @property
    def run(self) -> Run: ...
    @property
    def confirms_grants(self) -> bool:
        """Whether a grant counts only with a check, which a pushed one has not had."""

    @property
    def unverified(self) -> bool:
        """Whether a read must `verify` first."""

    def verify(self) -> Steps[Failure | None]:
        """Why this may no longer be the primary."""

    def grace(self) -> Steps[Grace | Failure | None]:
        """None unless it has just restarted."""

    def listen(self) -> bytes | None:
        """How a script can push to the owner from here. Until it can, this subscribes and returns None."""

    @property
    def can_push(self) -> bool: ...
    def hears(self, channel: bytes) -> bool: ...
    def expect_push(self, alone: bool) -> Source | None: ...
    def any_slot(self) -> int | None: ...


class Map(Protocol):
    """What a node needs of its topology."""

    def node_for(self, slot: int) -> Node | None: ...
    def slot_on(self, node: Node) -> int | None: ...
    def primaries(self) -> list[Node]: ...
    def suspect(self, node: Node) -> None: ...
    def redirect(self, source: Node, failure: Failure) -> Node: ...
    def vouching(self, node: Node, since: float) -> Steps[int | None]:
        """If a majority has heard from this primary after `since`: how many of its replicas they see."""


class Node:
    def __init__(self, site: Site, topology: Map, endpoint: Endpoint) -> None:
        self.site, self._topology, self.endpoint = site, topology, endpoint
        self.reset_at = 0.0
        self.is_closed = False
        self.inquiries = Inquiries(self)
        self.trust = self.inquiries.trust
        # Nothing else should queue behind a WAIT or a large value, so each has connections of its own.
        self.pools = [Pool(self, waits) for _bulky in (False, True) for waits in (False, True)]
        self.subscriber = Subscriber(self)
        self._disrupted_at = 0.0

    def send(self, exchange: Exchange) -> Exchange:
        if self.trust.may_wait and exchange.kind.needs_replicas and now() >= self.trust.check_at:
            exchange.waits = True
        return self.pools[2 * exchange.kind.bulky + exchange.waits].enqueue(exchange)

    def post(self, exchange: Exchange) -> Exchange:
        """On the connection that the next write will take, unless a WAIT is in the way there."""
        waiting = self.pools[1]
        return (waiting if self.trust.may_wait and waiting.is_free else self.pools[0]).enqueue(exchange)

    def ask(self, *words: bytes) -> Steps[Reply]:
        """One try of one command."""
        return (yield self.send(Exchange(pack(words))))

    def drain(self) -> Steps[None]:
        """Waits out what is under way, unless what is sent next could not overtake it."""
        plain, *others = self.pools
        if len(plain.connections) > 1 or any(
            p.queue or any(c.in_flight for c in p.connections) for p in others
        ):
            for last in [pool.queue[-1] for pool in self.pools if pool.queue]:
                yield from last.outlast()
            for last in [c.in_flight[-1] for pool in self.pools for c in pool.connections if c.in_flight]:
                yield from last.outlast()

    def disrupted(self, broken: bool) -> None:
        """A connection is broken or late. The rest may be dead too, or the address may lead elsewhere now."""
        self._disrupted_at = now()
        for pool in self.pools:
            pool.suspect()
        if broken:
            self.site.runtime.soon(self.recheck)

    def reconnected(self) -> None:
        """A new connection is open, so those under suspicion can go."""
        self.site.has_connected = True
        if self._disrupted_at:
            for pool in self.pools:
                pool.replace_suspects()
            if self.subscriber.heard_at < self._disrupted_at:
                self.subscriber.restart()
            self._disrupted_at = 0.0

    def reconnect(self) -> None:
        """What is under way may finish, and nothing more goes on today's connections."""
        self._disrupted_at = now()
        for pool in self.pools:
            pool.suspect()
            pool.replace_suspects()

    def reset(self, failure: Failure) -> None:
        """Drops every connection at once."""
        self.reset_at = now()
        for pool in self.pools:
            pool.close(failure)
        self.subscriber.restart()
        self.site.runtime.soon(self.recheck)

    def close(self, failure: Failure) -> None:
        self.is_closed = True
        self.subscriber.close()
        self.reset(failure)

    def any_slot(self) -> int | None:
        return self._topology.slot_on(self)

    def serves_every_slot(self) -> bool:
        return self._topology.primaries() == [self] and self.any_slot() is not None

    def redirected(self, failure: Failure) -> None:
        self._topology.redirect(self, failure)

    def recheck(self) -> None:
        self.site.owner.recheck(lambda slot: self._topology.node_for(slot) in (self, None))

    def listen(self) -> bytes | None:
        if self.subscriber.dormant:
            self.subscriber.start()
        return self.subscriber.address

    @property
    def can_push(self) -> bool:
        return not self.subscriber.is_closed

    def hears(self, channel: bytes) -> bool:
        is_subscribed = bool(self.listen()) and channel in self.subscriber.channels
        return is_subscribed and not self.trust.replicas.is_doubted(now())

    def expect_push(self, alone: bool) -> Source | None:
        """The subscriber's wire, if the one who waits is the only one who expects anything from it."""
        wire = self.subscriber.wire if self.subscriber.address else None
        if wire and (not alone or self.site.listeners):
            wire.flush()
            return None
        return wire

    def tick(self, lateness: float) -> None:
        self.subscriber.check(lateness)
        if self.trust.run.id and self in self._topology.primaries():
            self.site.runtime.spawn(self.inquiries.tick(self.site.owner.needs_pushes))

    def seek_vouching(self, since: float) -> Steps[int | None]:
        return self._topology.vouching(self, since)

    @property
    def run(self) -> Run:
        return self.trust.run

    @property
    def confirms_grants(self) -> bool:
        return self.trust.confirms_grants or now() < self.trust.barred_until

    @property
    def unverified(self) -> bool:
        trust = self.trust
        if not trust.may_be_replaced:
            return False
        moment = now()
        return trust.replicas.is_doubted(moment) or (
            trust.has_info and moment > trust.looked_at + VERIFY_EVERY
        )

    def verify(self) -> Steps[Failure | None]:
        trust, objection = self.trust, None
        if trust.has_info and now() > trust.looked_at + VERIFY_EVERY:
            objection = yield from self.inquiries.look()
        if not objection and trust.replicas.is_doubted(now()):
            objection = Failure(
                DOUBTED if trust.has_monitors else UNREPLICATED, "a replica is unaccounted for"
            )
        if objection and objection.code == DOUBTED and (yield from self.inquiries.await_vouching(0)):
            return None
        if objection:
            self._topology.suspect(self)
        return objection

    def grace(self) -> Steps[Grace | Failure | None]:
        failures = 0
        while self.run.grace_ends == math.inf:
            if (failure := (yield from self.inquiries.consult_record())) and (failures := failures + 1) > 2:
                return failure
        return self.run.grace if now() < self.run.grace_ends else None
