"""When a write counts: once a majority of a primary and its replicas have it.

A batch with such a write ends in a check (WAIT, INFO or both), and its replies count only with that check.
Under "auto" the demand rises as soon as a replica is seen. It falls only after a pause and a
confirmation, because a primary that is being replaced looks exactly like one whose replica has died.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..runtime import now
from .failures import AGAIN, REFUSED, UNREPLICATED, Failure
from .resp import Reply, pack
from .site import Site

LOOK_EVERY = 1.0  # for a first replica, on a lone server
PROBE_EVERY = 60.0  # the same without INFO, where looking takes a WAIT that times out
FAILOVER_PAUSE = 2.5  # Sentinels tell each other of a failover within 2 s
WAIT_MS = b"150"
LONGEST_WAIT = 0.25  # Redis checks that timeout ten times a second
FAILING_OVER = Failure(UNREPLICATED, "a replica has left, so it may be failing over")
_IS_REPLICA = Failure("READONLY", "it is a replica; connect to the primary")
_INFO = pack((b"INFO", b"replication"))


class Check(NamedTuple):
    payload: bytes
    replies: int
    waits: bool
    has_info: bool


class Replicas:
    """What is known of one primary's replicas."""

    def __init__(self, site: Site, on_missing: Callable[[], None]) -> None:
        self._site, self._wanted, self._on_missing = site, site.replicas, on_missing
        self.known = 0
        self.has_info = self._has_wait = True
        self.missing = False  # a replica has left, and may be the primary by now
        self.looked_at = self._next_look = 0.0
        self._plan()

    def _plan(self) -> None:
        counts = self._wanted is None and self._has_wait
        self.demand = (self.known + 1) // 2 if counts else self._wanted or 0
        # A WAIT gets a write acknowledged, or counts the replicas where INFO is refused.
        self.may_wait = self.demand > 0 or not self.has_info
        self.check_at = 0.0 if self.demand else self._next_look if counts else math.inf

    def expect(self, replicas: int) -> None:
        self.known = max(self.known, replicas)
        self._plan()

    def forget(self) -> None:
        self._next_look = self.looked_at = 0.0
        self._plan()

    def check(self, can_wait: bool) -> Check:
        has_info = self._wanted is None and self.has_info
        sends_wait = can_wait or not has_info  # with neither to send, WAIT 0 stands in: it never blocks
        demand = max(self.demand, 0 if has_info else 1) if can_wait else 0
        payload = pack((b"WAIT", b"%d" % demand, WAIT_MS)) * sends_wait + _INFO * has_info
        return Check(payload, sends_wait + has_info, can_wait, has_info)

    def judge(self, check: Check, replies: Reply, may_lower: bool = False) -> Failure | None:
        """Learns from a check's replies. Returns why the writes before it do not count, if they do not."""
        if isinstance(replies, Failure):
            return replies
        acknowledged = replies[0] if check.waits else 0
        if isinstance(acknowledged, Failure):
            return self._wait_refused(acknowledged)
        if check.has_info and isinstance(replies[-1], Failure):
            return self._info_refused(replies[-1])
        if check.has_info and b"role:slave" in replies[-1]:
            return _IS_REPLICA

        if self._wanted is None and (check.has_info or check.waits):
            online = replies[-1].count(b"state=online") if check.has_info else acknowledged
            self.known = online if may_lower else max(self.known, online)
            self.looked_at = now()
            self._next_look = self.looked_at + (LOOK_EVERY if check.has_info else PROBE_EVERY)
            self._plan()
            self.missing = online < (self.known if check.has_info else self.demand)
            if self.missing:
                self._on_missing()

        if not check.waits and self.may_wait and now() >= self.check_at:
            return Failure(AGAIN, "its replicas have not been asked")
        if acknowledged < self.demand:
            return Failure(UNREPLICATED, f"{acknowledged} of {self.demand} replicas acknowledged")
        # The replica that has left may be the new primary, while another still acknowledges here.
        return FAILING_OVER if self.missing else None

    def _wait_refused(self, failure: Failure) -> Failure | None:
        if "with replica instances" in failure.message:
            return _IS_REPLICA
        if not failure.unsupported:
            return failure
        if self._wanted is not None:
            return Failure(REFUSED, f"replicas={self._wanted} needs WAIT: {failure.message}")
        self._site.log_once("WAIT", failure, "a failover can lose a lock")
        self._has_wait = False
        self._plan()
        return None

    def _info_refused(self, failure: Failure) -> Failure:
        if not failure.unsupported:
            return failure
        self._site.log_once("INFO", failure, "replicas are counted with WAIT")
        self.has_info = False
        self._plan()
        return Failure(AGAIN, failure.message)
