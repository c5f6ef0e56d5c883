"""One Redis server, and this client's few connections to it."""

from __future__ import annotations

import math
from typing import Protocol

from ..runtime import Source, Steps, log, now, sleep
from .connection import Connection, Exchange
from .endpoints import Endpoint
from .failures import AGAIN, DOWN, Failure
from .replicas import FAILING_OVER, FAILOVER_PAUSE, Replicas
from .resp import PING, Reply, pack
from .site import Site
from .subscriber import Subscriber

FAR = 0.0004  # a best round trip above this is worth more connections; below it, larger batches
ENOUGH_BATCHES = 50  # to trust that figure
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
    def suspect(self, node: Node) -> None: ...
    def redirect(self, source: Node, failure: Failure) -> Node: ...
    def confirm_primary(self, node: Node) -> Steps[bool]: ...


class Node:
    def __init__(self, site: Site, topology: Map, endpoint: Endpoint) -> None:
        self.site, self._topology, self.endpoint = site, topology, endpoint
        self.reset_at = 0.0
        self.replicas = Replicas(site, self._replica_missing)
        self.subscriber = Subscriber(self)
        # Writes that need a WAIT have connections of their own, so that nothing else queues behind one.
        self._plain, self._waiting = [Connection(self)], [Connection(self, waits=True)]
        self._batches, self._round_trip = 0, math.inf
        self._confirming = False

    def send(self, exchange: Exchange) -> Exchange:
        waits = self.replicas.may_wait and exchange.kind.needs_replicas and now() >= self.replicas.check_at
        pool = self._waiting if waits else self._plain
        connection = pool[0]
        if connection.in_flight and self._round_trip >= FAR and self._batches >= ENOUGH_BATCHES:
            # A connection with one batch in flight at a time would make this wait a round trip for its turn.
            connection = min(pool, key=Connection.busy_since)
            if connection.in_flight and len(pool) < self.site.network.most_connections:
                pool.append(connection := Connection(self, connection.waits))
        return connection.enqueue(exchange)

    def ask(self, *words: bytes) -> Steps[Reply]:
        """One try of one command."""
        return (yield self.send(Exchange(pack(words))))

    def timed(self, round_trip: float) -> None:
        self._batches += 1
        self._round_trip = min(self._round_trip, round_trip)

    def _busy(self) -> list[Connection]:
        return [each for each in (*self._plain, *self._waiting) if each.queue or each.in_flight]

    def drain(self) -> Steps[None]:
        """Waits out what is under way on other connections, so that what is sent next cannot overtake it."""
        busy = self._busy()
        for connection in [] if busy == self._plain and len(busy) == 1 else busy:
            if connection.queue or connection.in_flight:  # else it has finished meanwhile, or was closed
                yield connection.enqueue(Exchange(PING))

    def reset(self, failure: Failure) -> None:
        """Drops every connection: after a failure the same address may lead to another server."""
        self.reset_at = now()
        connections = (*self._plain, *self._waiting)
        was_connected = any(connection.ready for connection in connections)
        failed = [exchange for connection in connections for exchange in connection.drop(failure)]
        self.replicas.forget()
        if was_connected:
            self.subscriber.restart()
        for exchange in failed:
            exchange.set()
        if was_connected:
            self.recheck()

    def drop_if_idle(self) -> None:
        """A blocking socket that nobody reads does not show that its server has gone."""
        if not self._busy():
            for connection in (*self._plain, *self._waiting):
                connection.drop(Failure(DOWN, "idle"))
            self.replicas.forget()

    def close(self, failure: Failure) -> None:
        self.subscriber.close()
        self.reset(failure)

    def any_slot(self) -> int | None:
        return self._topology.slot_on(self)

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
