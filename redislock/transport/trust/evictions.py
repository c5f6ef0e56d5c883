"""Whether a server may have evicted a lock whose holder has not yet been told."""

import math

from ..failures import EVICTING, Failure
from . import info

SHORTEST_QUIET = 3.0  # a holder looks for evictions every second


class Evictions:
    def __init__(self, usual_ttl: float) -> None:
        self._least_quiet = max(usual_ttl, SHORTEST_QUIET)
        self.policy: str | None = None  # only while it can evict
        self._last_policy = "its policy"
        self.count = 0
        self.latest = 0.0  # by our clock: 0 for none, and infinite until we know when
        self.is_recorded = True  # whether the server's own record has this count

    def configured(self, report: bytes) -> None:
        policy = info.text(report, b"maxmemory_policy") or b"noeviction"
        can_evict = policy != b"noeviction" and info.number(report, b"maxmemory") > 0
        self.policy = policy.decode() if can_evict else None
        self._last_policy = self.policy or self._last_policy

    def counted(self, report: bytes, now: float, is_first: bool) -> bool:
        """Says whether it has evicted since the last look."""
        count, before = info.number(report, b"evicted_keys"), self.count
        self.count = count
        if count in (0, before):
            return False
        self.latest, self.is_recorded = math.inf if is_first else now, False
        return True

    def recorded(self, count: int, quiet_for: float, now: float) -> None:
        if count == self.count:
            self.is_recorded = True
            if self.latest == math.inf:
                self.latest = max(now - quiet_for, 1e-9)

    def objection(self, ttl: float, now: float) -> Failure | None:
        """To a grant that has just been made."""
        quiet = max(ttl, self._least_quiet)
        if now >= self.latest + quiet:
            return None
        message = f"it may have evicted a held lock in the last {quiet:g} s, under {self._last_policy}"
        return Failure(EVICTING, message, may_have_run=True)
