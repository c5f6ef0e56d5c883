"""Whether a server has just restarted, and so may have lost its newest writes."""

import math
from typing import NamedTuple

from . import info

DEFAULT_GRACE = 2.0
LONGEST_LOAD = 3600  # a server that is older than this is not taken to have been loading until just now
FIRST_START = b"redislock-first-start.conf"  # redislock.testing's servers, which have had no lock to lose


class Grace(NamedTuple):
    """The time in which leases may write themselves back, by the server's clock."""

    began_ms: int
    ends_ms: int


class Run:
    """One life of a server's process. Without INFO it is taken to be an old one."""

    def __init__(self, report: bytes = b"", grace: float = 0.0) -> None:
        self.id = info.text(report, b"run_id") or b""
        self.is_throwaway = (info.text(report, b"config_file") or b"").endswith(FIRST_START)
        uptime = info.number(report, b"uptime_in_seconds")
        self.is_young = uptime < LONGEST_LOAD + grace
        # A promoted replica has its primary's data. Redis 6.2 does not count the bytes that it was sent.
        promoted = info.number(
            report, b"total_net_repl_input_bytes", info.number(report, b"second_repl_offset", -1)
        )
        may_have_lost = bool(self.id) and not self.is_throwaway and promoted <= 0
        loaded = info.number(report, b"rdb_last_load_keys_loaded", 1) or info.number(report, b"aof_enabled")
        loaded = loaded or info.number(report, b"loading")  # it may not have come to its first live key
        self.may_be_from_snapshot = may_have_lost and bool(loaded)

        # With nothing to load, it took writes from its start, which INFO tells to the second. Not so one that
        # must first rejoin its cluster, or have min-replicas-to-write.
        was_held_back = info.number(report, b"cluster_enabled") or b"\nmin_slaves_good_slaves:" in report
        seconds = info.number(report, b"server_time_usec") // 10**6
        is_known = seconds and not loaded and not was_held_back
        self.writable_by_ms = (seconds - uptime + 1) * 1000 if is_known else None
        is_past = not self.is_young or (self.writable_by_ms is not None and uptime > grace + 1)
        self._grace = grace if may_have_lost and not is_past else 0.0
        self.grace_ends = math.inf if self._grace else 0.0  # by our clock; unknown until `began`
        self.grace = Grace(0, 0)
        self.swept: set[bytes] = set()  # prefixes under which nothing of a snapshot's cache is left

    def began(self, writable_ms: int, server_ms: int, now: float) -> None:
        if self.grace_ends == math.inf:
            self.grace = Grace(writable_ms, writable_ms + math.floor(self._grace * 1000))
            self.grace_ends = now + min((self.grace.ends_ms - server_ms) / 1000, self._grace)
