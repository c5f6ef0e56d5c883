"""A queue of exchanges for one node, and the connections that serve it. Most often that is one."""

from __future__ import annotations

import math
from collections import deque
from functools import partial
from typing import Protocol

from ..runtime import Timer, now
from .connection import OPENING, REPLACED, SUSPECT, USABLE, Connection
from .endpoints import Endpoint
from .exchange import Exchange
from .failures import CONNECTING, DOWN, SILENT, Failure
from .site import Site
from .timing import HOPELESS, Timing, pardon
from .trust import Trust

REOPEN_AFTER = 0.5  # an attempt that failed while there was another connection to use
_UNUSED = Failure(DOWN, "the connection was replaced")


class Host(Protocol):
    """The node that a pool leads to."""

    site: Site
    endpoint: Endpoint
    trust: Trust
    pools: list[Pool]

    def disrupted(self, broken: bool) -> None: ...
    def reconnected(self) -> None: ...
    def reconnect(self) -> None: ...


class Pool:
    def __init__(self, host: Host, waits: bool) -> None:
        self._host, self._runtime, self.trust = host, host.site.runtime, host.trust
        self.greets = host.endpoint not in host.site.target.sentinels
        self.waits = waits  # its batches end in WAIT, which blocks whatever is behind it
        self.timing = Timing(host.endpoint.connect_timeout)
        self.queue: deque[Exchange] = deque()
        self.connections: list[Connection] = []
        self._most = host.site.network.most_connections
        self._reopens_at = 0.0
        self._timer: Timer | None = None
        self._shortest_limit = math.inf  # of those that the timer is set for

    def enqueue(self, exchange: Exchange) -> Exchange:
        """It goes out once an operation waits for it."""
        if exchange.reply_timeout < self._shortest_limit:
            self._check_at(now() + exchange.reply_timeout / 4, exchange.reply_timeout)
        self.queue.append(exchange)
        first = self.connections[0] if self.connections else None
        if (
            first
            and first.state == USABLE
            and (self._most == 1 or not first.in_flight or first.is_only_posting)
        ):
            exchange.source = first.wire
            return exchange
        exchange.sent_at = now()
        if connection := self._choose():
            exchange.source = connection.wire
        elif exchange.sent_at < self._reopens_at:
            self._make_do()
        return exchange

    @property
    def is_free(self) -> bool:
        first = self.connections[0] if self.connections else None
        return first is not None and first.state == USABLE and (not first.in_flight or first.is_only_posting)

    def _in_state(self, state: int) -> list[Connection]:
        return [each for each in self.connections if each.state == state]

    def _choose(self) -> Connection | None:
        usable = self._in_state(USABLE)
        for connection in usable:
            if not connection.in_flight:
                return connection
        # A connection with one batch in flight at a time would make the next wait a round trip for its turn.
        if not usable or (len(usable) < self._most and self.timing.is_far):
            self._open()
        return usable[0] if usable else None

    def _dispatch(self) -> None:
        if self.queue and (connection := self._choose()):
            connection.flush()

    def _open(self) -> None:
        if not self._in_state(OPENING) and (now() >= self._reopens_at or not self._node_has_a_connection()):
            self._runtime.soon(partial(self._dial, connection := Connection(self)))
            self.connections.append(connection)

    def _dial(self, connection: Connection) -> None:
        if connection in self.connections and not connection.wire:
            connection.wire = self._host.site.network.connect(
                self._host.endpoint, connection, self.timing.step
            )

    def _node_has_a_connection(self) -> bool:
        return any(each.state in (USABLE, SUSPECT) for pool in self._host.pools for each in pool.connections)

    def opened(self, connection: Connection) -> None:
        self.timing.connected(now() - connection.opened_at)
        self._host.reconnected()
        if len(self._in_state(USABLE)) >= self._most:
            return self._remove(connection, _UNUSED)
        connection.become(USABLE)
        return connection.flush()

    def spoke(self, connection: Connection) -> None:
        if connection.state == SUSPECT:
            connection.become(USABLE)
            for opening in self._in_state(OPENING) if not self.timing.is_far else ():
                self._remove(opening, _UNUSED)
            self._dispatch()
        elif not connection.awaited():
            self._remove(connection, _UNUSED)

    def lost(self, connection: Connection, failure: Failure) -> None:
        state = connection.state
        self._remove(connection, failure)
        if state in (USABLE, SUSPECT):
            self._host.disrupted(broken=True)
        elif state == OPENING:
            if failure.code == SILENT:
                self.timing.step_timed_out()
            if not self._node_has_a_connection():
                return self._fail_queue(failure)
            self._reopens_at = now() + REOPEN_AFTER
            self._make_do()
        return self._dispatch()

    def _make_do(self) -> None:
        """No new connection is to be had just now, so any that is not known to be stuck will serve."""
        for pool in (self, *self._host.pools):
            for connection in pool._in_state(SUSPECT):
                if not connection.in_flight:
                    connection.become(USABLE)
            if pool._in_state(USABLE):
                while pool is not self and self.queue:
                    pool.enqueue(self.queue[0])
                    self.queue.popleft()
                return pool._dispatch()
        return None

    def logged_out(self) -> None:
        self._host.reconnect()

    def suspect(self) -> None:
        for connection in self._in_state(USABLE):
            connection.become(SUSPECT)
            for exchange in self.queue:  # a wait behind replies that were coming was no silence
                exchange.sent_at = max(exchange.sent_at or now(), connection.heard_at)

    def replace_suspects(self) -> None:
        for connection in self._in_state(SUSPECT):
            connection.become(REPLACED)
            if not connection.awaited():
                self._remove(connection, _UNUSED)
        self.check_soon()

    def _remove(self, connection: Connection, failure: Failure) -> None:
        connection.close(failure)
        if connection in self.connections:
            self.connections.remove(connection)

    def _fail_queue(self, failure: Failure) -> None:
        while self.queue:
            self.queue[0].finish(failure)
            self.queue.popleft()

    def close(self, failure: Failure) -> None:
        for connection in list(self.connections):
            self._remove(connection, failure)
        self._fail_queue(failure)

    def check_soon(self) -> None:
        if self.queue or self.connections:
            self._check_at(now(), 0)

    def _check_at(self, when: float, shortest_limit: float) -> None:
        earlier, self._timer = self._timer, self._runtime.call_at(when, lambda: self._check(when))
        self._shortest_limit = shortest_limit
        self._runtime.cancel(earlier)

    def _check(self, planned: float) -> None:
        """One lazy timer keeps every limit. It looks several times in each, so that delays here show."""
        moment, next_at = now(), math.inf
        held_up = pardon(moment - planned)
        for connection in list(self.connections):
            is_late, its_next = connection.check_silence(moment, held_up)
            next_at = min(next_at, its_next)
            if is_late and connection.state == USABLE:
                self._host.disrupted(broken=False)
            if is_late and connection.state == SUSPECT:
                self._open()
            elif connection.state > SUSPECT and not connection.awaited():
                self._remove(connection, _UNUSED)
            elif connection.state == OPENING and connection.in_flight and not connection.awaited():
                self.lost(connection, Failure(SILENT, f"no reply within {self.timing.step:.2g} s"))
            elif connection.state == OPENING and moment > connection.opened_at + HOPELESS:
                self.lost(connection, Failure(SILENT, f"no connection within {HOPELESS:g} s"))
        if self.queue and not self._in_state(USABLE):
            next_at = min(next_at, self._check_queue(moment, held_up))
        self._dispatch()
        awaited = [*self.queue, *(exchange for each in self.connections for exchange in each.awaited())]
        self._shortest_limit = math.inf
        if awaited:
            shortest = min([exchange.reply_timeout for exchange in awaited])
            self._check_at(min(next_at, moment + shortest / 4), shortest)

    def _check_queue(self, moment: float, held_up: float) -> float:
        """For what has no connection to go on."""
        for exchange in self.queue:
            exchange.sent_at = min((exchange.sent_at or moment) + held_up, moment)
        usual = 2 * min(pool.timing.connecting_takes for pool in self._host.pools)
        if any(moment > each.sent_at + max(each.reply_timeout / 2, usual) for each in self.queue):
            self._make_do()
        next_at, is_stuck = math.inf, any(each.in_flight for each in self._in_state(SUSPECT))
        for exchange in self.queue:
            limit = self.timing.for_connection(exchange.reply_timeout)
            if moment < exchange.sent_at + limit:
                next_at = min(next_at, exchange.sent_at + limit)
            elif is_stuck:
                exchange.finish(Failure(SILENT, f"no reply within {limit:.2g} s"))
            else:
                exchange.finish(Failure(CONNECTING, f"no connection within {limit:.2g} s"))
        waiting = [exchange for exchange in self.queue if not exchange.is_over]
        if len(waiting) < len(self.queue):
            self.queue.clear()
            self.queue += waiting
        return next_at
