"""One Redis server, and this client's few connections to it."""

from __future__ import annotations

from typing import Protocol

from ..runtime import Source, Steps, log, now, sleep
from .endpoints import Endpoint
from .exchange import Exchange
from .failures import AGAIN, DOWN, Failure
from .pool import Pool
from .replicas import FAILING_OVER, FAILOVER_PAUSE, Replicas
from .resp import Reply, pack
from .site import Site
from .subscriber import Subscriber

VERIFY_EVERY = 0.1  # that a primary with replicas is not being replaced, for those who only read


class Shard(Protocol):
    """What the layers above may know of the server behind a slot."""

    @property
    def replicated(self) -> bool:
        """Whether writes wait for replicas here."""

    @property
    def failing_over(self) -> bool: ...
    @property
    def unverified(self) -> bool:
        """Whether a read must `verify` first."""

    def verify(self) -> Steps[Failure | None]:
        """Why this may no longer be the primary."""

    def listen(self) -> bytes | None:
        """How a script can push to the owner from here. Until it can, this subscribes and returns None."""

    def hears(self, channel: bytes) -> bool: ...
    def expect_push(self, alone: bool) -> Source | None: ...


class Map(Protocol):
    """What a node needs of its topology."""

    def node_for(self, slot: int) -> Node | None: ...
    def slot_on(self, node: Node) -> int | None: ...
    def primaries(self) -> list[Node]: ...
    def suspect(self, node: Node) -> None: ...
    def redirect(self, source: Node, failure: Failure) -> Node: ...
    def confirm_primary(self, node: Node) -> Steps[bool]: ...


class Node:
    def __init__(self, site: Site, topology: Map, endpoint: Endpoint) -> None:
        self.site, self._topology, self.endpoint = site, topology, endpoint
        self.reset_at = 0.0
        self.replicas = Replicas(site, self._replica_missing)
        # Nothing else should queue behind a WAIT or a large value, so each has connections of its own.
        self.pools = [Pool(self, waits) for _bulky in (False, True) for waits in (False, True)]
        self.subscriber = Subscriber(self)
        self._disrupted_at = 0.0
        self._confirming = False

    def send(self, exchange: Exchange) -> Exchange:
        if self.replicas.may_wait and exchange.kind.needs_replicas and now() >= self.replicas.check_at:
            exchange.waits = True
        return self.pools[2 * exchange.kind.bulky + exchange.waits].enqueue(exchange)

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
        self.replicas.forget()
        if broken:
            self.site.runtime.soon(self.recheck)

    def reconnected(self) -> None:
        """A new connection is open, so those under suspicion can go."""
        self.site.has_connected = True
        self.replicas.forget()
        if self._disrupted_at:
            for pool in self.pools:
                pool.replace_suspects()
            if self.subscriber.heard_at < self._disrupted_at:
                self.subscriber.restart()
            self._disrupted_at = 0.0

    def reset(self, failure: Failure) -> None:
        """Drops every connection at once."""
        self.reset_at = now()
        for pool in self.pools:
            pool.close(failure)
        self.replicas.forget()
        self.subscriber.restart()
        self.site.runtime.soon(self.recheck)

    def close(self, failure: Failure) -> None:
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

    def hears(self, channel: bytes) -> bool:
        return bool(self.listen()) and channel in self.subscriber.channels

    def expect_push(self, alone: bool) -> Source | None:
        """The subscriber's wire, if the one who waits is the only one who expects anything from it."""
        wire = self.subscriber.wire if self.subscriber.address else None
        if wire and (not alone or self.site.listeners):
            wire.flush()
            return None
        return wire

    @property
    def replicated(self) -> bool:
        return self.replicas.demand > 0

    @property
    def failing_over(self) -> bool:
        return self.replicas.missing

    @property
    def unverified(self) -> bool:
        replicas = self.replicas
        return replicas.missing or (replicas.demand > 0 and now() > replicas.looked_at + VERIFY_EVERY)

    def verify(self) -> Steps[Failure | None]:
        replicas, objection = self.replicas, None
        if self.site.replicas is None and replicas.has_info and now() > replicas.looked_at + VERIFY_EVERY:
            objection = yield from self._check_replicas(can_wait=False)
        if not objection or objection.code == AGAIN:
            objection = FAILING_OVER if replicas.missing else None
        if objection:
            self._topology.suspect(self)
        return objection

    def _check_replicas(self, can_wait: bool, may_lower: bool = False) -> Steps[Failure | None]:
        check = self.replicas.check(can_wait)
        replies = yield self.send(Exchange(check.payload, count=check.replies))
        return self.replicas.judge(check, replies, may_lower)

    def _replica_missing(self) -> None:
        if not self._confirming:
            self._confirming = True
            self.site.runtime.spawn(self._accept_fewer_replicas())

    def _accept_fewer_replicas(self) -> Steps[None]:
        try:
            yield sleep(FAILOVER_PAUSE)
            if not (yield from self._topology.confirm_primary(self)):
                return
            self.reset(Failure(DOWN, "reconnecting, to see whether the address has moved"))
            before = self.replicas.known
            yield from self._check_replicas(can_wait=not self.replicas.has_info, may_lower=True)
            if self.replicas.known < before:
                log.warning("%s now has %d replicas, not %d", self.endpoint, self.replicas.known, before)
        finally:
            self._confirming = False
