"""Judges a primary's settings and speed. Only `appendfsync` needs CONFIG; the rest is in INFO."""

import re
import statistics
import time
from collections.abc import Iterator

from ..text import counted
from .findings import Finding, Level
from .primary import Primary

NEARLY_FULL = 0.9
PINGS = 20
SLOW = 0.05
ACKNOWLEDGE_MS = 500


def settings(primary: Primary, in_quorum: bool) -> Iterator[Finding]:
    if not primary.info:
        detail = "INFO is refused, so eviction, persistence and replicas are unchecked"
        yield Finding("settings", Level.WARNING, detail, "allow +info, or run doctor as a user who has it")
        return
    yield _eviction(primary.info)
    yield _persistence(primary)
    yield from _replicas(primary, in_quorum)


def _eviction(info: dict[str, str]) -> Finding:
    if "maxmemory_policy" not in info:
        fix = "see in your provider's console that it is noeviction"
        return Finding("eviction", Level.WARNING, "the server does not tell its eviction policy", fix)
    policy, limit = info["maxmemory_policy"], int(info.get("maxmemory", 0))
    if not limit:
        return Finding("eviction", Level.OK, "no memory limit, so nothing is evicted")
    if policy != "noeviction":
        detail = f"{policy} can evict a held lock when memory reaches its limit of {limit:,} bytes"
        fix = "set maxmemory-policy noeviction, or give locks a server apart from the cache"
        return Finding("eviction", Level.RISK, detail, fix)
    used = int(info["used_memory"]) / limit
    detail = f"noeviction, with {used:.0%} of maxmemory in use"
    if used < NEARLY_FULL:
        return Finding("eviction", Level.OK, detail)
    fix = "free some memory or raise maxmemory"
    return Finding("eviction", Level.WARNING, f"{detail}; at 100% no lock can be taken", fix)


def _persistence(primary: Primary) -> Finding:
    wait = "keep a crashed server down for longer than your longest ttl"
    if primary.info.get("aof_enabled") != "1":
        detail = "no append-only file, so a restart forgets held locks"
        fix = f"set appendonly yes and appendfsync always, or {wait}"
        return Finding("persistence", Level.WARNING, detail, fix)
    policy = primary.setting("appendfsync")
    if policy == "always":
        return Finding("persistence", Level.OK, "every write reaches the disk before its reply")
    detail = f"appendfsync is {policy or 'not readable'}, so a power cut may forget the latest locks"
    return Finding("persistence", Level.WARNING, detail, f"set appendfsync always, or {wait}")


def _replicas(primary: Primary, in_quorum: bool) -> Iterator[Finding]:
    info = primary.info
    if info.get("role") == "slave":
        yield Finding("replicas", Level.RISK, "this server is a replica", "connect to its primary")
        return
    online = sum("state=online" in state for name, state in info.items() if re.fullmatch(r"slave\d+", name))
    if not online and primary.transport.topology.can_move:
        detail = "none is online, so these locks are unavailable while this server is down"
        yield Finding("replicas", Level.WARNING, detail, "add a replica")
    elif not online:
        yield Finding("replicas", Level.OK, "none, so no failover can lose a lock")
    elif in_quorum:
        detail = "a quorum does not wait for replicas, so one that is promoted can vote a second time"
        yield Finding("replicas", Level.RISK, detail, "run each node of a quorum without replicas")
    else:
        yield _acknowledgement(primary, online)
        if "min_slaves_good_slaves" not in info:
            detail = "cut off from its replicas, this server goes on taking writes"
            fix = "set min-replicas-to-write 1 and min-replicas-max-lag 5; locks then need a live replica"
            yield Finding("partition", Level.WARNING, detail, fix)


def _acknowledgement(primary: Primary, online: int) -> Finding:
    # WAIT counts only what its own connection has written.
    key = primary.client._keyspace.keys(primary.unused_name()).key
    primary.ask("SET", key, "", "PX", 1)
    acknowledged = primary.ask("WAIT", online, ACKNOWLEDGE_MS)
    if acknowledged is None:
        detail = "WAIT is refused, so a failover can lose a lock that has just been granted"
        return Finding("replicas", Level.RISK, detail, "allow +wait, or guard your data with the fence")
    detail = f"{acknowledged} of {counted(online, 'replica')} acknowledged within {ACKNOWLEDGE_MS} ms"
    if acknowledged >= online:
        return Finding("replicas", Level.OK, detail)
    level = Level.WARNING if acknowledged >= (online + 1) // 2 else Level.RISK
    return Finding("replicas", level, detail, "repair or remove the replicas that lag; grants wait for them")


def latency(primary: Primary, ttl: float) -> Finding:
    times = []
    for _ in range(PINGS):
        began = time.perf_counter()
        primary.ask("PING")
        times.append(time.perf_counter() - began)
    usual, worst = statistics.median(times), max(times)
    detail = (
        f"a round trip takes {usual * 1000:.2f} ms, and the slowest of {PINGS} took {worst * 1000:.2f} ms"
    )
    if worst > ttl / 3:
        fix = "use a longer ttl: renewal starts after a third of it, and needs time to retry"
        return Finding("latency", Level.RISK, f"{detail}, against a ttl of {ttl:g} s", fix)
    if usual > SLOW:
        return Finding("latency", Level.WARNING, detail, "move Redis nearer, or look in its SLOWLOG")
    return Finding("latency", Level.OK, detail)
