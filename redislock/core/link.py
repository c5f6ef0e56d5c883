"""One command connection: calls go out in order, and those made at the same time go out together."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .calls import SILENT, Call, Failure
from .clock import now
from .options import PATIENCE
from .runtime import Timer, Wire

if TYPE_CHECKING:
    from .node import Node

LARGEST_BATCH = 1000
CONNECTING_FACTOR = 1.5  # connecting takes several round trips


class Link:
    def __init__(self, node: Node, waits: bool = False) -> None:
        self.node = node
        self.waits = waits  # its batches end in WAIT, which blocks whatever is behind it
        self.wire: Wire | None = None
        self.ready = False
        self.queue: deque[Call] = deque()
        self.flight: deque[Call] = deque()
        self._heard_at = 0.0
        self._timer: Timer | None = None
        self._timer_patience = math.inf
        self._pardons = 0
        self._timing = 0 if node.runtime.lanes == 1 else 1000  # replies still to time

    def submit(self, call: Call) -> None:
        self.enqueue(call)
        if self.wire is None:
            self.wire = self.node.runtime.connect(self.node.endpoint, self)
        elif self.ready:
            self.wire.flush()

    def enqueue(self, call: Call) -> None:
        if not self.queue and not self.flight:
            self._heard_at = now()
        if call.patience < self._timer_patience:
            self._check_at(now() + call.patience, call.patience)
        call.pending = True
        self.queue.append(call)

    def busy_since(self) -> float:
        return self.flight[0].sent_at if self.flight else 0.0

    def connected(self) -> None:
        assert self.wire
        self.ready = True
        self._heard_at = now()
        self.node.connected()
        self.wire.flush()

    def take(self) -> tuple[bytes, int]:
        if not self.queue or (self.waits and self.flight):
            return b"", 0
        moment, owed, payloads, durable = now(), 0, [], []
        queue, flight = self.queue, self.flight
        while queue and owed < LARGEST_BATCH:
            call = queue.popleft()
            flight.append(call)
            call.sent_at = moment
            payloads.append(call.payload)
            owed += (call.count or 1) + call.skip
            if call.count:
                call.reply = []
            if call.durable:
                durable.append(call)
        if durable and moment >= self.node.replicas.check_at:
            check = self.node.replicas.gate(durable, self.waits)
            check.sent_at = moment
            self.flight.append(check)
            payloads.append(check.payload)
            owed += check.count
        return b"".join(payloads), owed

    def received(self, replies: Sequence[Any]) -> None:
        self._heard_at, self._pardons = now(), 0
        flight = self.flight
        if flight and self._timing:
            self._timing -= 1
            self.node.timed(self._heard_at - flight[0].sent_at)
        for reply in replies:
            if not flight:  # an operation that we woke has dropped the connection
                return
            call = flight[0]
            if call.skip:
                call.skip -= 1
                continue
            if call.count:
                call.reply.append(reply)
                if len(call.reply) < call.count:
                    continue
            else:
                call.reply = reply
            flight.popleft()
            if not call.gated:
                call.finish()

    def failed(self, failure: Failure) -> None:
        self.node.reset(failure)

    def drop(self, failure: Failure, keep_wire: bool = False) -> list[Call]:
        """Closes the connection. Returns its calls, failed, for the caller to finish."""
        if self.wire and not keep_wire:
            self.wire.close()
            self.wire, self.ready = None, False
        in_doubt = Failure(failure.code, failure.message, may_have_run=True)
        for call in self.flight:
            call.reply = in_doubt
        for call in self.queue:
            call.reply = failure
        calls = [call for call in (*self.flight, *self.queue) if not call.gated]
        self.flight.clear()
        self.flight, self.queue = deque(), deque()
        return calls

    def _check_at(self, when: float, patience: float) -> None:
        self.node.runtime.cancel(self._timer)
        self._timer = self.node.runtime.call_at(when, lambda: self._check_silence(when))
        self._timer_patience = patience

    def _check_silence(self, planned: float) -> None:
        """Sockets have no timeouts: this one lazy timer stands for all of them."""
        self._timer_patience = math.inf
        if not self.queue and not self.flight:
            return
        moment = now()
        patience = min(call.patience for call in (*self.flight, *self.queue))
        allowed = patience if self.ready else patience * CONNECTING_FACTOR
        if self.waits:
            allowed += self.node.replicas.LONGEST_WAIT
        if moment - planned > 0.1 and self._pardons < 3:
            # This process was the one held up, and the reply may be lying in the socket.
            self._pardons += 1
            self._heard_at = max(self._heard_at, moment - allowed / 2)
        if moment < self._heard_at + allowed:
            self._check_at(min(self._heard_at + allowed, moment + patience), patience)
            return
        failure = Failure(SILENT, f"no reply within {allowed:.2g} s")
        if self.ready or patience < PATIENCE:
            self.node.reset(failure)
        else:  # a slow name server or credential provider may yet succeed, for the next caller
            for call in self.drop(failure, keep_wire=True):
                call.finish()
