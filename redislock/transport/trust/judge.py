"""A batch of writes ends in a check (WAIT, INFO or both), and its replies count only with that check."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ...runtime import now
from ..failures import AGAIN, DOUBTED, DOWN, REFUSED, UNREPLICATED, Failure
from ..resp import PING, Reply, pack
from ..site import Site
from . import info
from .evictions import Evictions
from .replicas import Replicas
from .runs import Run

LOOK_EVERY = 1.0  # for a first replica, and a change of the memory settings
PROBE_EVERY = 60.0  # for a replica without INFO, where looking takes a WAIT that times out
WAIT_MS, PROBE_MS = 750, 150
_IS_REPLICA = Failure("READONLY", "it is a replica; connect to the primary")
_REPLICATION, _MEMORY, _STATS = (pack((b"INFO", each)) for each in (b"replication", b"memory", b"stats"))


class Check(NamedTuple):
    payload: bytes
    replies: int
    demanded: int | None  # of its WAIT, if it has one
    blocks_for: float
    sections: tuple[bytes, ...]


@lru_cache(64)
def _check(demanded: int | None, limit_ms: int, sections: tuple[bytes, ...]) -> Check:
    wait = [] if demanded is None else [pack((b"WAIT", b"%d" % demanded, b"%d" % limit_ms))]
    commands = [*wait, *sections] or [PING]
    blocks_for = limit_ms / 1000 + 0.1 if demanded else 0  # Redis checks that timeout ten times a second
    return Check(b"".join(commands), len(commands), demanded, blocks_for, sections)


class Trust:
    """`on_change` is called when there may be something for `Inquiries` to do."""

    GREETING = pack((b"INFO",))  # the first command on each connection, since a restart ends them all

    def __init__(self, site: Site, on_change: Callable[[bool], None]) -> None:
        self._site, self._on_change, self._wanted = site, on_change, site.caution.replicas
        self._minds_eviction = not site.caution.allow_eviction
        self.replicas, self.run, self.evictions = Replicas(), Run(), Evictions(site.caution.usual_ttl)
        self.has_info = self._has_wait = True
        self.has_monitors = False  # Sentinels or a cluster, who can vouch for it
        self.looked_at = self._next_look = 0.0
        self._last_run: tuple[bytes, float] = b"", 0.0  # the one before, and when we knew that it was over
        self.plan()

    def plan(self) -> None:
        """Works out, after each change, the few values that every request reads."""
        replicas, counts = self.replicas, self._wanted is None
        self.demand = (replicas.answering if self._has_wait else 0) if counts else self._wanted or 0
        if counts and self._has_wait and not self.has_monitors:  # nothing counts without them, so keep asking
            self.demand = min(replicas.known, replicas.attached) if self.has_info else replicas.known
        self.may_wait = self.demand > 0 or (counts and self._has_wait and not self.has_info)
        checks_all = self.demand or replicas.known or self.evictions.policy
        can_look = self.has_info or self.may_wait
        self.check_at = 0.0 if checks_all else self._next_look if can_look else math.inf
        self.barred_until = math.inf if self.evictions.latest == math.inf else self.run.grace_ends
        self.confirms_grants = bool(checks_all or self.evictions.latest)

    @property
    def may_be_replaced(self) -> bool:
        return bool(self.replicas.known or (self.has_monitors and self._wanted is None))

    def expect(self, replicas: int) -> None:
        self.has_monitors = True
        self.replicas.expect(replicas if self._wanted is None else 0)
        self.plan()

    def greeted(self, report: Reply, opened_at: float) -> Failure | None:
        """Returns why the connection is of no use, if it is not."""
        self._next_look = self.looked_at = 0.0
        if isinstance(report, Failure):
            return None if self._info_refused(report).code == AGAIN else report
        run_id = info.text(report, b"run_id")
        if run_id == self._last_run[0] and opened_at < self._last_run[1]:
            return Failure(DOWN, "the server has restarted")
        if is_first := run_id != self.run.id:
            self._last_run = self.run.id, now()
            self.run = Run(report, self._site.caution.restart_grace)
            self.evictions = Evictions(self._site.caution.usual_ttl)
        self.has_info = True
        self._read(report, (_REPLICATION, _MEMORY, _STATS), is_first)
        return None

    def check(self, can_wait: bool) -> Check:
        is_due, counts = now() >= self._next_look, self._wanted is None
        sections: tuple[bytes, ...] = ()
        if self.has_info:
            if is_due or counts or not can_wait:
                sections += (_REPLICATION,)
            if is_due and self._minds_eviction:
                sections += (_MEMORY,)
            if self.evictions.policy or (is_due and counts):
                sections += (_STATS,)
        elif can_wait and counts and is_due:
            return _check(self.replicas.known + 1, PROBE_MS, sections)
        return _check(self.demand if can_wait else None, WAIT_MS, sections)

    def judge(self, check: Check, replies: Reply) -> Failure | None:
        """Learns from a check's replies. Returns why the writes before it do not count, if they do not."""
        if isinstance(replies, Failure):
            return replies
        waited, reports = check.demanded is not None, replies[len(replies) - len(check.sections) :]
        if waited and isinstance(replies[0], Failure):
            return self._wait_refused(replies[0])
        for report in reports:
            if type(report) is Failure:
                return self._info_refused(report)
        report = b"".join(reports)
        if b"role:slave" in report:
            return _IS_REPLICA
        acknowledged, replicas = replies[0] if waited else 0, self.replicas
        if check.demanded is not None and self._wanted is None:
            if not self.has_info and check.demanded > replicas.known:
                self._next_look = now() + PROBE_EVERY
                replicas.expect(acknowledged)
            if not self.has_info:
                replicas.attached = acknowledged
            replicas.acknowledged(acknowledged, min(check.demanded, replicas.known), now())
        self._read(report, check.sections)

        if replicas.is_doubted(now()):
            message = (
                f"{replicas.answering} of {replicas.known} replicas answer, so it may have been replaced"
            )
            return Failure(DOUBTED if self.has_monitors else UNREPLICATED, message)
        if acknowledged < self.demand and self._wanted and waited:
            return Failure(UNREPLICATED, f"{acknowledged} of {self.demand} replicas acknowledged")
        has_missed = self.evictions.policy and _STATS not in check.sections
        if (
            has_missed
            or acknowledged < self.demand
            or (not waited and self.may_wait and now() >= self.check_at)
        ):
            return Failure(AGAIN, "what it has to be asked has changed")
        return None

    def _read(self, report: bytes, sections: tuple[bytes, ...], is_first: bool = False) -> None:
        moment, has_evicted = now(), False
        if _REPLICATION in sections:
            self.looked_at = moment
            if self._wanted is None and b"role:slave" not in report:
                self.replicas.reported(report, moment)
                if _STATS in sections:
                    self.replicas.look_for_visitors(report, self.has_monitors, moment)
            if _MEMORY in sections or not self._minds_eviction:
                self._next_look = moment + LOOK_EVERY
        if _MEMORY in sections and self._minds_eviction:
            self.evictions.configured(report)
        if _STATS in sections and self._minds_eviction:
            has_evicted = self.evictions.counted(report, moment, is_first)
        self.plan()
        if has_evicted or self.replicas.doubted_since:
            self._on_change(has_evicted)

    def _wait_refused(self, failure: Failure) -> Failure:
        if "with replica instances" in failure.message:
            return _IS_REPLICA
        if not failure.unsupported:
            return failure
        if self._wanted is not None:
            return Failure(REFUSED, f"replicas={self._wanted} needs WAIT: {failure.message}")
        self._site.log_once("WAIT", failure, "a failover can lose a lock")
        self._has_wait = False
        self.plan()
        return Failure(AGAIN, failure.message)

    def _info_refused(self, failure: Failure) -> Failure:
        if not failure.unsupported:
            return failure
        self._site.log_once(
            "INFO", failure, "restarts and evictions go unseen, and replicas are counted with WAIT"
        )
        self.has_info, self.evictions.policy = False, None
        self.plan()
        return Failure(AGAIN, failure.message)
