"""One command connection. It takes batches from its pool's queue, and matches replies to them in order."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from ..runtime import now
from .endpoints import Wire
from .exchange import Exchange
from .failures import BARRED, DOWN, HUNG_UP, SILENT, Failure
from .resp import PING, Reply
from .timing import LONGEST_PARDON, OVERTIME, SLOWEST_UPLOAD, Timing
from .trust import Check, Trust

LARGEST_BATCH = 1000
FRESH = 0.2  # a connection that has been silent for longer may have been dropped on the way
_BARRED = Failure(BARRED, "it has just started, and holders have a grace in which to write their leases back")

# Only a USABLE connection takes work. A SUSPECT one is usable again if it speaks, or if no other can be had.
OPENING, USABLE, SUSPECT, REPLACED, CLOSED = range(5)


class Owner(Protocol):
    """A connection's pool."""

    queue: deque[Exchange]
    timing: Timing
    trust: Trust
    greets: bool
    waits: bool

    def opened(self, connection: "Connection") -> None: ...
    def spoke(self, connection: "Connection") -> None: ...
    def lost(self, connection: "Connection", failure: Failure) -> None: ...
    def logged_out(self) -> None: ...
    def check_soon(self) -> None: ...


class Connection:
    def __init__(self, pool: Owner) -> None:
        self.wire: Wire | None = None
        self._pool, self.state = pool, OPENING
        self.queue: Sequence[Exchange] = ()  # the pool's, while this is usable
        self.in_flight: deque[Exchange] = deque()
        self.opened_at = self.heard_at = now()
        self._replies: list[Reply] = []  # so far, to the first in flight
        self._checks: dict[
            Exchange, tuple[Check, dict[Exchange, Reply]]
        ] = {}  # each with the writes before it
        self._unjudged: dict[Exchange, dict[Exchange, Reply]] = {}

    def become(self, state: int) -> None:
        self.state, self.queue = state, self._pool.queue if state == USABLE else ()

    @property
    def is_only_posting(self) -> bool:
        """Then the next request does best to follow on this one, and not to race them on another."""
        return self.in_flight[0].is_posted and self.in_flight[-1].is_posted

    def flush(self) -> None:
        if self.wire:
            self.wire.flush()

    def connected(self) -> None:
        self.heard_at = now()
        if not self._pool.greets:
            return self._pool.opened(self)
        self.queue = [Exchange(Trust.GREETING, reply_timeout=self._pool.timing.step / OVERTIME)]
        self._pool.check_soon()
        return self.flush()

    def _greeted(self, report: Reply) -> None:
        self.in_flight.clear()
        if failure := self._pool.trust.greeted(report, self.opened_at):
            is_full = failure.code == "ERR"  # of clients
            self.failed(failure._replace(code=DOWN if is_full else failure.code, may_have_run=False))
        else:
            self._pool.opened(self)

    def take(self) -> tuple[bytes, int]:
        pool, in_flight = self._pool, self.in_flight
        if not self.queue or (pool.waits and in_flight and not self.is_only_posting):
            return b"", 0
        if self.state == OPENING:
            greeting, self.queue = self.queue[0], ()
            greeting.sent_at = now()
            in_flight.append(greeting)
            return greeting.payload, 1
        queue, moment, owed, payloads = pool.queue, now(), 0, []
        writes: dict[Exchange, Reply] = {}
        needs_check, is_barred, waits = moment >= pool.trust.check_at, moment < pool.trust.barred_until, False
        while queue and owed < LARGEST_BATCH:
            exchange = queue[0]
            if is_barred and exchange.kind.grants:
                exchange.finish(_BARRED)
                queue.popleft()
                continue
            if exchange.kind.once and not self._is_alive(moment):
                if in_flight or self.state != USABLE:
                    break
                # It cannot be sent again, so a PING goes first, and it waits for the answer.
                queue.appendleft(exchange := Exchange(PING))
            in_flight.append(exchange)
            queue.popleft()
            exchange.sent_at = moment
            payloads.append(exchange.payload)
            owed += (exchange.count or 1) + exchange.skip
            if needs_check and exchange.kind.needs_replicas:
                self._unjudged[exchange], writes[exchange], waits = writes, None, waits or exchange.waits
        if writes:
            check = pool.trust.check(waits)
            last = Exchange(
                check.payload, reply_timeout=max(w.reply_timeout for w in writes), count=check.replies
            )
            last.sent_at, last.waits, self._checks[last] = moment, waits, (check, writes)
            in_flight.append(last)
            payloads.append(check.payload)
            owed += check.replies
        return b"".join(payloads), owed

    def _is_alive(self, moment: float) -> bool:
        if not self.in_flight and self.wire and self.wire.has_hung_up():
            self.failed(HUNG_UP)
        return self.state == USABLE and moment < self.heard_at + FRESH

    def hearing(self) -> None:
        self.heard_at = now()

    def received(self, replies: Sequence[Reply]) -> None:
        self.heard_at, in_flight = now(), self.in_flight
        if in_flight:
            self._pool.timing.replied(self.heard_at - in_flight[0].sent_at)
            if self.state == OPENING:
                return self._greeted(replies[0])
        for reply in replies:
            if not in_flight:  # such as the error with which a server hangs up
                return self.failed(reply._replace(code=DOWN) if type(reply) is Failure else HUNG_UP)
            exchange = in_flight[0]
            if type(reply) is Failure and reply.code == "NOAUTH" and self.state != REPLACED:
                self._pool.logged_out()
                if self.state == CLOSED:
                    return None
            if exchange.skip:
                exchange.skip -= 1
                continue
            if exchange.count:
                self._replies.append(reply)
                if len(self._replies) < exchange.count:
                    continue
                reply, self._replies = self._replies, []
            if not self._checks:
                exchange.finish(reply)
            elif exchange in self._unjudged:
                self._unjudged[exchange][exchange] = reply
            else:
                if exchange in self._checks:
                    self._judge(*self._checks[exchange], reply)
                    del self._checks[exchange]
                exchange.finish(reply)
            in_flight.popleft()  # last, so that `close` finds it if this is interrupted
        return None if self.state == USABLE else self._pool.spoke(self)

    def _judge(self, check: Check, writes: dict[Exchange, Reply], answer: Reply) -> None:
        objection = self._pool.trust.judge(check, answer)
        for write, reply in writes.items():
            kind = write.kind
            if objection and kind.needs_replicas:
                replies = reply if write.count else [reply]
                replies = [objection.after_sending() if kind.needs_replicas(r) else r for r in replies]
                reply = replies if write.count else replies[0]
            write.finish(reply)
            del self._unjudged[write]

    def failed(self, failure: Failure) -> None:
        self._pool.lost(self, failure)

    def awaited(self) -> list[Exchange]:
        return [
            exchange for exchange in dict.fromkeys([*self._unjudged, *self.in_flight]) if not exchange.is_over
        ]

    def check_silence(self, moment: float, held_up: float) -> tuple[bool, float]:
        """Fails what has waited too long. Says whether a reply is late, and when to look again."""
        if not self.in_flight:
            return False, math.inf
        if held_up and moment < self.in_flight[0].sent_at + LONGEST_PARDON:
            self.heard_at = min(max(self.heard_at, self.in_flight[0].sent_at) + held_up, moment)
        extra = sum(len(each.payload) for each in self.in_flight) / SLOWEST_UPLOAD
        extra += max((check.blocks_for for check, _ in self._checks.values()), default=0)
        is_late, next_at = False, math.inf
        for exchange in self.awaited():
            since, limit = (
                max(self.heard_at, exchange.sent_at),
                self._pool.timing.for_reply(exchange.reply_timeout),
            )
            late_at = since + extra + limit
            fails_at = late_at if self.state == REPLACED else late_at + limit * (OVERTIME - 1)
            is_late |= moment >= late_at
            if moment >= fails_at:
                # DOWN gets a free retry, which is worth it only if there is another connection.
                code = DOWN if self.state == REPLACED else SILENT
                exchange.finish(Failure(code, f"no reply within {fails_at - since:.2g} s", may_have_run=True))
            else:
                next_at = min(next_at, fails_at if moment >= late_at else late_at)
        return is_late, next_at

    def close(self, failure: Failure) -> None:
        self.become(CLOSED)
        if self.wire:
            self.wire.close()
        for exchange in self.awaited():
            exchange.finish(failure.after_sending())
        self.in_flight.clear()
