"""When a grant or renewal counts: once a majority of a primary and its replicas have it.

A batch that holds one ends in a check (WAIT, INFO or both), and its calls finish only with that check.
Under "auto" the demand rises as soon as a replica is seen. It falls only after a pause and a
confirmation, because a primary that is being replaced looks exactly like one whose replica has died.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .calls import AGAIN, DOWN, REFUSED, UNCONFIRMED, Call, Failure, pack
from .clock import now
from .runtime import Steps, log, sleep
from .scripts import EXTEND

if TYPE_CHECKING:
    from .node import Node

LOOK_EVERY = 1.0  # for a first replica, on a lone server
PROBE_EVERY = 60.0  # the same without INFO, where looking takes a WAIT that times out
FAILOVER_PAUSE = 2.5  # Sentinels tell each other of a failover within 2 s
FAILING_OVER = Failure(UNCONFIRMED, "a replica has left, so it may be failing over")
_INFO = pack((b"INFO", b"replication"))


class Replicas:
    WAIT_MS = 150
    LONGEST_WAIT = 0.25  # Redis checks that timeout ten times a second

    def __init__(self, node: Node, wanted: int | None) -> None:
        self.node = node
        self.wanted = wanted  # None is "auto"
        self.known = 0
        self._has_info = self._has_wait = True
        self.missing = False  # a replica has left, and may be the primary by now
        self.looked_at = 0.0
        self._confirming = False
        self._check_at = 0.0
        self._plan()

    @property
    def demand(self) -> int:
        if self.wanted is not None:
            return self.wanted
        return (self.known + 1) // 2 if self._has_wait else 0

    @property
    def waits(self) -> bool:
        """Whether the next durable call needs a WAIT: to be acknowledged, or to count without INFO."""
        return self.demanding or (not self._has_info and now() >= self.check_at)

    def expect(self, replicas: int) -> None:
        self.known = max(self.known, replicas)
        self._plan()

    def forget(self) -> None:
        self._check_at = self.looked_at = 0.0
        self._plan()

    def _plan(self) -> None:
        self.demanding = self.demand > 0
        if self.demanding:
            self.check_at = 0.0
        else:
            self.check_at = self._check_at if self.wanted is None and self._has_wait else math.inf

    def gate(self, calls: list[Call], can_wait: bool) -> Call:
        """Holds `calls` back. Returns the check to send behind them."""
        check, waited, informed = self._check(can_wait)

        def judge() -> None:
            doubt, doubt_of_grants = self._judge(check.reply, waited, informed)
            for call in calls:
                if isinstance(check.reply, Failure):
                    call.reply = check.reply
                call.doubt = doubt or (None if call.script is EXTEND else doubt_of_grants)
                call.finish()

        for call in calls:
            call.gated = True
        check.waiter = judge
        return check

    def _check(self, can_wait: bool) -> tuple[Call, bool, bool]:
        informed = self.wanted is None and self._has_info
        # With neither to send, WAIT 0 stands in: it never blocks.
        waited = can_wait or not informed
        demand = max(self.demand, 0 if informed else 1) if can_wait else 0
        payload = pack((b"WAIT", demand, self.WAIT_MS)) * waited + _INFO * informed
        check = Call(payload, count=waited + informed).to(self.node)
        check.reply = []
        return check, waited and can_wait, informed

    def _judge(
        self, replies: Any, waited: bool, informed: bool, may_lower: bool = False
    ) -> tuple[Failure | None, Failure | None]:
        """Why no call of the batch counts, and why no new grant does."""
        if isinstance(replies, Failure):
            return replies, None
        acknowledged = replies[0] if waited else 0
        if isinstance(acknowledged, Failure):
            return self._wait_refused(acknowledged), None
        if informed and isinstance(replies[-1], Failure):
            return self._info_refused(replies[-1]), None
        if informed and b"role:slave" in replies[-1]:
            return Failure("READONLY", "it is a replica; connect to the primary"), None

        if self.wanted is None and (informed or waited):
            online = replies[-1].count(b"state=online") if informed else acknowledged
            self.known = online if may_lower else max(self.known, online)
            self.looked_at = now()
            self.missing = online < (self.known if informed else self.demand)
            self._check_at = now() + (LOOK_EVERY if informed else PROBE_EVERY)
            self._plan()
            if self.missing and not self._confirming:
                self._confirming = True
                self.node.runtime.spawn(self._confirm())

        if not waited and self.waits:
            return Failure(AGAIN, "its replicas have not been asked"), None
        if acknowledged < self.demand:
            return Failure(UNCONFIRMED, f"{acknowledged} of {self.demand} replicas acknowledged"), None
        # The replica that has left may be the new primary, while another still acknowledges here.
        return None, FAILING_OVER if self.missing else None

    def look(self) -> Steps[Failure | None]:
        """For readers, who never WAIT: why this node may no longer be the primary."""
        if self.wanted is not None or not self._has_info:
            return None
        check, _, _ = self._check(can_wait=False)
        yield check
        doubt, _ = self._judge(check.reply, waited=False, informed=True)
        return doubt if doubt and doubt.code != AGAIN else FAILING_OVER if self.missing else None

    def _wait_refused(self, failure: Failure) -> Failure | None:
        if "with replica instances" in failure.message:
            return Failure("READONLY", "it is a replica; connect to the primary")
        if not failure.unsupported:
            return failure
        if self.wanted is not None:
            return Failure(REFUSED, f"replicas={self.wanted} needs WAIT: {failure.message}")
        self.node.topology.log_once("WAIT", failure, "a failover can lose a lock")
        self._has_wait = False
        self._plan()
        return None

    def _info_refused(self, failure: Failure) -> Failure:
        if not failure.unsupported:
            return failure
        self.node.topology.log_once("INFO", failure, "replicas are counted with WAIT")
        self._has_info = False
        return Failure(AGAIN, failure.message)

    def _confirm(self) -> Steps[None]:
        try:
            yield sleep(FAILOVER_PAUSE)
            if not (yield from self.node.topology.confirm_primary(self.node)):
                return
            self.node.reset(Failure(DOWN, "reconnecting, to see whether the address has moved"))
            before = self.known
            check, waited, informed = self._check(can_wait=not self._has_info)
            yield check
            self._judge(check.reply, waited, informed, may_lower=True)
            if self.known < before:
                log.warning("%s now has %d replicas, not %d", self.node.endpoint, self.known, before)
        finally:
            self._confirming = False
