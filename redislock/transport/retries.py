"""What to do about each kind of failure of one request: a detour, a wait, another try, or giving up."""

import math
from typing import Generic

from ..runtime import Steps, T, backoff, now, sleep
from .failures import AGAIN, BARRED, CLOSED, CONNECTING, DOUBTED, DOWN, Failure
from .node import Node
from .requests import Request
from .resp import with_source
from .timing import STEP
from .topology import Topology
from .trust import DEFAULT_GRACE
from .trust.inquiries import FIRST_VOUCH_WITHIN

MOST_DETOURS = 8  # redirects and reloads in a row, before they count as a failure
FREE_RETRIES = 2
RECONNECT_EVERY = 0.25  # to a node that says it is a replica


class Retries(Generic[T]):
    def __init__(
        self, topology: Topology, request: Request[T], until: float, connect_by: float, resent: bool
    ) -> None:
        self._topology, self._request, self._until = topology, request, until
        self._connect_by = connect_by if connect_by < math.inf else 0  # or a wrong address would hang
        self.payload = request.payload  # for the next try
        self.asked: Node | None = None  # the node that ASK named for it
        self.resent = resent  # an earlier try may have run
        self._detours = self._waits = self._failures = self._free_retries = self._logins = 0

    def without_node(self) -> Steps[Failure | None]:
        """Reads the map. Returns why the request fails, or None for another try."""
        limit = max(self._connect_by, now() + (STEP / 3 if self._failures else STEP))
        failure = yield from self._topology.discover(limit if self._connect_by > now() else math.inf)
        if self._topology.node_for(self._request.slot):
            return None
        return (yield from self.after(None, failure or Failure(AGAIN, "no node serves the slot")))

    def after(self, node: Node | None, reply: Failure) -> Steps[Failure | None]:
        """Returns why the request fails, or None for another try."""
        self.resent |= reply.may_have_run
        failure = (CLOSED if self._topology.closed else reply)._replace(may_have_run=self.resent)
        if node and failure.code in (BARRED, DOUBTED) and self._waits < MOST_DETOURS:
            self._waits += 1
            if not (objection := (yield from self._await_trust(node, failure))):
                return None
            failure = objection._replace(may_have_run=self.resent)
            if failure.code == BARRED:
                return failure
        if failure.code == "NOAUTH" and not self._logins:  # a token has expired; we are logging in again
            self._logins += 1
            return None
        if not failure.transient or (self._request.kind.once and self.resent):
            return failure
        if node and self._takes_detour(node, failure):
            return None

        self._failures, self._detours, self._waits = self._failures + 1, 0, 0
        self.asked, self.payload = None, self._request.payload
        if node:
            self._learn(node, failure)
        # A connection that was dropped while it was idle fails at its next use, which is no outage.
        if reply.code == DOWN and reply.may_have_run and self._free_retries < FREE_RETRIES:
            self._free_retries += 1
            return None
        if (left := self._gives_up_at(failure) - now()) <= 0:
            return failure
        yield sleep(min(backoff(self._failures, self._request.reply_timeout / 4), left))
        return None

    def _takes_detour(self, node: Node, failure: Failure) -> bool:
        if self._detours >= MOST_DETOURS or failure.code not in ("NOSCRIPT", "MOVED", "ASK", AGAIN):
            return False
        self._detours += 1
        if failure.code == "NOSCRIPT" and (script := self._request.kind.script):
            self.payload = with_source(self._request.payload, script.sha, script.source)
        elif failure.code != AGAIN:
            named = self._topology.redirect(node, failure)
            self.asked = named if failure.code == "ASK" else None
        return True

    def _await_trust(self, node: Node, failure: Failure) -> Steps[Failure | None]:
        until, connect_by = self._until, self._connect_by
        if failure.code == DOUBTED:
            deadline = min(connect_by, max(until, now() + FIRST_VOUCH_WITHIN)) if connect_by > now() else 0
            return None if (yield from node.inquiries.await_vouching(deadline)) else failure
        if node.trust.barred_until == math.inf and (refusal := (yield from node.inquiries.consult_record())):
            return refusal
        ends = node.trust.barred_until
        if ends < math.inf:
            if ends > max(until, connect_by, now() + DEFAULT_GRACE):  # the default is always waited out
                return failure
            yield sleep(ends - now() + 0.001)
        return None

    def _gives_up_at(self, failure: Failure) -> float:
        topology = self._topology
        if failure.code == CONNECTING:
            return max(self._until, self._connect_by)
        misdirected = failure.code == "READONLY" and not topology.can_move
        if topology.has_worked or (topology.has_answered and not misdirected):
            return self._until
        # A client that has never had an answer, or only a replica's, more likely has the wrong address.
        return self._connect_by if failure.slow else 0

    def _learn(self, node: Node, failure: Failure) -> None:
        if failure.code == "READONLY" and now() > node.reset_at + RECONNECT_EVERY:
            node.reset(failure)  # its name may lead to the new primary by now
        if failure.code != "TRYAGAIN":
            self._topology.suspect(node)
