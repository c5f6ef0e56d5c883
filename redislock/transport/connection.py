"""One command connection. Commands go out in order, and those made at the same time go out together."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from ..runtime import Timer, Wakeup, now
from .endpoints import Endpoint, Wire
from .failures import SILENT, Failure
from .replicas import FAILING_OVER, LONGEST_WAIT, Check, Replicas
from .requests import RAW, REPLY_TIMEOUT, Kind
from .resp import Reply
from .site import Site

LARGEST_BATCH = 1000
CONNECTING_FACTOR = 1.5  # connecting takes several round trips


class Exchange(Wakeup):
    """One try of packed commands. Its result is the reply, or with `count` a list of that many."""

    __slots__ = ("count", "kind", "payload", "reply_timeout", "sent_at", "skip", "unjudged")

    def __init__(
        self,
        payload: bytes,
        kind: Kind[Reply] = RAW,
        reply_timeout: float = REPLY_TIMEOUT,
        count: int = 0,
        skip: int = 0,
    ) -> None:
        self.is_set, self.deadline, self.source, self.waiter = False, math.inf, None, None
        self.payload, self.kind, self.reply_timeout, self.count = payload, kind, reply_timeout, count
        self.result = [] if count else None
        self.skip = skip  # leading replies to drop
        self.sent_at = 0.0
        self.unjudged = False  # its reply must wait for the check of the replicas


class Host(Protocol):
    """The node that a connection leads to."""

    site: Site
    endpoint: Endpoint
    replicas: Replicas

    def timed(self, round_trip: float) -> None: ...
    def reset(self, failure: Failure) -> None: ...


class Connection:
    def __init__(self, host: Host, waits: bool = False) -> None:
        self._host, self._runtime = host, host.site.runtime
        self.waits = waits  # its batches end in WAIT, which blocks whatever is behind it
        self.wire: Wire | None = None
        self.ready = False
        self.queue: deque[Exchange] = deque()
        self.in_flight: deque[Exchange] = deque()
        self._heard_at = 0.0
        self._timer: Timer | None = None
        self._timer_timeout = math.inf
        self._pardons = 0
        self._replies_to_time = 0 if host.site.network.most_connections == 1 else 1000

    def enqueue(self, exchange: Exchange) -> Exchange:
        """It goes out once an operation waits for it."""
        if not self.queue and not self.in_flight:
            self._heard_at = now()
        if exchange.reply_timeout < self._timer_timeout:
            self._check_at(now() + exchange.reply_timeout, exchange.reply_timeout)
        self.queue.append(exchange)
        if self.ready:
            exchange.source = self.wire
        elif self.wire is None:
            self.wire = self._host.site.network.connect(self._host.endpoint, self)
        return exchange

    def busy_since(self) -> float:
        return self.in_flight[0].sent_at if self.in_flight else 0.0

    def connected(self) -> None:
        assert self.wire
        self.ready = self._host.site.has_connected = True
        self._heard_at = now()
        self.wire.flush()

    def take(self) -> tuple[bytes, int]:
        queue, in_flight = self.queue, self.in_flight
        if not queue or (self.waits and in_flight):
            return b"", 0
        moment, owed, payloads, writes = now(), 0, [], []
        needs_check = moment >= self._host.replicas.check_at
        while queue and owed < LARGEST_BATCH:
            exchange = queue.popleft()
            in_flight.append(exchange)
            exchange.sent_at = moment
            payloads.append(exchange.payload)
            owed += (exchange.count or 1) + exchange.skip
            if needs_check and exchange.kind.needs_replicas:
                exchange.unjudged = True
                writes.append(exchange)
        if writes:
            check = self._host.replicas.check(self.waits)
            in_flight.append(last := Exchange(check.payload, count=check.replies))
            last.sent_at, last.waiter = moment, partial(self._judge, check, last, writes)
            payloads.append(check.payload)
            owed += check.replies
        return b"".join(payloads), owed

    def _judge(self, check: Check, answer: Exchange, writes: list[Exchange]) -> None:
        objection = self._host.replicas.judge(check, answer.result)
        for write in writes:
            kind = write.kind
            if type(answer.result) is Failure:
                write.result = answer.result
            elif objection and kind.needs_replicas and not (kind.only_prolongs and objection is FAILING_OVER):
                replies = write.result if write.count else [write.result]
                replies = [objection.after_sending() if kind.needs_replicas(r) else r for r in replies]
                write.result = replies if write.count else replies[0]
            write.set()

    def received(self, replies: Sequence[Reply]) -> None:
        self._heard_at, self._pardons = now(), 0
        in_flight = self.in_flight
        if in_flight and self._replies_to_time:
            self._replies_to_time -= 1
            self._host.timed(self._heard_at - in_flight[0].sent_at)
        for reply in replies:
            if not in_flight:  # an operation that we woke has dropped the connection
                return
            exchange = in_flight[0]
            if exchange.skip:
                exchange.skip -= 1
                continue
            if exchange.count:
                exchange.result.append(reply)
                if len(exchange.result) < exchange.count:
                    continue
            else:
                exchange.result = reply
            in_flight.popleft()
            if not exchange.unjudged:
                exchange.set()

    def failed(self, failure: Failure) -> None:
        self._host.reset(failure)

    def drop(self, failure: Failure, keep_wire: bool = False) -> list[Exchange]:
        """Closes the connection. Returns its exchanges, failed, for the caller to set."""
        if self.wire and not keep_wire:
            self.wire.close()
            self.wire, self.ready = None, False
        for exchange in self.in_flight:
            exchange.result = failure.after_sending()
        for exchange in self.queue:
            exchange.result = failure
        failed = [exchange for exchange in (*self.in_flight, *self.queue) if not exchange.unjudged]
        self.in_flight.clear()
        self.in_flight, self.queue = deque(), deque()
        return failed

    def _check_at(self, when: float, timeout: float) -> None:
        self._runtime.cancel(self._timer)
        self._timer = self._runtime.call_at(when, lambda: self._check_silence(when))
        self._timer_timeout = timeout

    def _check_silence(self, planned: float) -> None:
        """Sockets have no timeouts: this one lazy timer stands for all of them."""
        self._timer_timeout = math.inf
        if not self.queue and not self.in_flight:
            return
        moment = now()
        timeout = min(exchange.reply_timeout for exchange in (*self.in_flight, *self.queue))
        allowed = (timeout if self.ready else timeout * CONNECTING_FACTOR) + self.waits * LONGEST_WAIT
        if moment - planned > 0.1 and self._pardons < 3:
            # This process was the one held up, and the reply may be lying in the socket.
            self._pardons += 1
            self._heard_at = max(self._heard_at, moment - allowed / 2)
        if moment < self._heard_at + allowed:
            self._check_at(min(self._heard_at + allowed, moment + timeout), timeout)
            return
        failure = Failure(SILENT, f"no reply within {allowed:.2g} s")
        if self.ready or timeout < REPLY_TIMEOUT:
            self._host.reset(failure)
        else:  # a slow name server or credential provider may yet succeed, for the next caller
            for exchange in self.drop(failure, keep_wire=True):
                exchange.set()
