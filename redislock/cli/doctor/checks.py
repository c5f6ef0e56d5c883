"""Judges a primary's settings and speed. Only `appendfsync` needs CONFIG; the rest is in INFO."""

import re
import statistics
import time
from collections.abc import Iterator

from ...transport import Grace
from ...transport.trust.judge import WAIT_MS
from ..text import counted, span
from .findings import Finding, Level
from .primary import Primary

NEARLY_FULL = 0.9
PINGS = 20
SLOW = 0.05
SEARCH_FOR = 2.0


def settings(primary: Primary, in_quorum: bool) -> Iterator[Finding]:
    if not primary.info:
        detail = "INFO is refused, so clients see no restart or eviction, and nor can this check"
        yield Finding("settings", Level.WARNING, detail, "allow +info, or run doctor as a user who has it")
        return
    yield _eviction(primary.info)
    yield _persistence(primary)
    if _has_jobs(primary):
        yield _jobs(primary)
    yield _restart(primary)
    yield from _replicas(primary, in_quorum)


def _eviction(info: dict[str, str]) -> Finding:
    if "maxmemory_policy" not in info:
        fix = "see in your provider's console that it is noeviction"
        return Finding("eviction", Level.WARNING, "the server does not tell its eviction policy", fix)
    policy, limit = info["maxmemory_policy"], int(info.get("maxmemory", 0))
    if not limit:
        return Finding("eviction", Level.OK, "no memory limit, so nothing is evicted")
    if policy != "noeviction":
        fix = "set maxmemory-policy noeviction, or give locks a server apart from the cache"
        detail = f"{policy} can evict a held lock when memory reaches its limit of {limit:,} bytes"
        evicted = int(info.get("evicted_keys", 0))
        detail += f", and has evicted {counted(evicted, 'key')}" if evicted else ""
        return Finding(
            "eviction", Level.RISK, f"{detail}. Locks are refused for a ttl after each eviction", fix
        )
    used = int(info["used_memory"]) / limit
    detail = f"noeviction, with {used:.0%} of maxmemory in use"
    if used < NEARLY_FULL:
        return Finding("eviction", Level.OK, detail)
    fix = "free some memory or raise maxmemory"
    return Finding("eviction", Level.WARNING, f"{detail}; at 100% no lock can be taken", fix)


def _persistence(primary: Primary) -> Finding:
    wait = "set restart_grace to your longest ttl"
    if primary.info.get("aof_enabled") != "1":
        detail = "no append-only file, so only holders recall their locks"
        fix = f"set appendonly yes and appendfsync always, or {wait}"
        return Finding("persistence", Level.WARNING, detail, fix)
    policy = primary.setting("appendfsync")
    if policy == "always":
        return Finding("persistence", Level.OK, "every write reaches the disk before its reply")
    detail = f"appendfsync is {policy or 'not readable'}, so a power cut may forget the latest locks"
    return Finding("persistence", Level.WARNING, detail, f"set appendfsync always, or {wait}")


def _has_jobs(primary: Primary) -> bool:
    cursor, pattern, deadline = (
        b"0",
        primary.client._keyspace.glob("~rl{*}jobs*"),
        time.monotonic() + SEARCH_FOR,
    )
    while page := primary.ask("SCAN", cursor, "MATCH", pattern, "COUNT", 5000):
        cursor, keys = page
        if keys or cursor == b"0" or time.monotonic() > deadline:
            return bool(keys)
    return False


def _jobs(primary: Primary) -> Finding:
    """Unlike a lock, a job is in Redis alone."""
    fix = "set appendonly yes and appendfsync always"
    if primary.info.get("aof_enabled") != "1":
        detail = "it has jobs but no append-only file, so a crash loses jobs and unsaved writes"
        return Finding("jobs", Level.RISK, detail, fix)
    if primary.info.get("aof_last_write_status", "ok") != "ok":
        return Finding(
            "jobs", Level.RISK, "the append-only file cannot be written", "check the server's disk"
        )
    if (policy := primary.setting("appendfsync")) != "always":
        detail = f"appendfsync is {policy or 'not readable'}, so a crash may lose the latest jobs and writes"
        return Finding("jobs", Level.WARNING, detail, fix)
    return Finding("jobs", Level.OK, "a job is on disk before its put returns")


def _restart(primary: Primary) -> Finding:
    run, uptime = primary.node.run, int(primary.info.get("uptime_in_seconds", 0))
    if primary.info.get("loading") == "1":
        return Finding("restart", Level.WARNING, "it is loading its data, and grants nothing", "wait for it")
    if type(primary.client._run(lambda _: primary.node.grace())) is Grace:
        detail = "it has just started: nothing is granted while holders write their leases back"
        return Finding("restart", Level.WARNING, detail, "wait for restart_grace, 2 s by default")
    from_snapshot = "; cached values and filters from its snapshot count as absent"
    return Finding("restart", Level.OK, f"up for {span(uptime)}{from_snapshot * run.may_be_from_snapshot}")


def _replicas(primary: Primary, in_quorum: bool) -> Iterator[Finding]:
    info = primary.info
    if info.get("role") == "slave":
        yield Finding("replicas", Level.RISK, "this server is a replica", "connect to its primary")
        return
    states = [state for name, state in info.items() if re.fullmatch(r"slave\d+", name)]
    is_unwritten = info.get("master_repl_offset") == "0"
    online = sum("state=online" in state and (is_unwritten or ",offset=0," not in state) for state in states)
    if loading := len(states) - online:
        detail = f"{counted(loading, 'replica')} still copying or loading the data: no lock waits for that"
        yield Finding("replicas", Level.WARNING, detail, "do not fail over to it until it has finished")
    if (expected := primary.node.trust.replicas.known) > online:
        detail = f"{counted(expected - online, 'replica')} unaccounted for: locks work only while a majority"
        detail += " of the Sentinels, or of the cluster's primaries, vouches for this server"
        yield Finding("replicas", Level.WARNING, detail, "repair or remove it, and check for a partition")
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
        if "min_slaves_good_slaves" not in info and not primary.transport.topology.can_move:
            detail = "cut off from its replicas, this server takes writes, and a plain URL has nobody to ask"
            fix = "set min-replicas-to-write 1 and min-replicas-max-lag 5; locks then need a live replica"
            yield Finding("partition", Level.WARNING, detail, fix)


def _acknowledgement(primary: Primary, online: int) -> Finding:
    # WAIT counts only what its own connection has written.
    key = primary.client._keyspace.keys(primary.unused_name()).key
    primary.ask("SET", key, "", "PX", 1)
    acknowledged = primary.ask("WAIT", online, WAIT_MS)
    if acknowledged is None:
        detail = "WAIT is refused, so a failover can lose a lock that has just been granted"
        return Finding("replicas", Level.RISK, detail, "allow +wait, or guard your data with the fence")
    detail = f"{acknowledged} of {counted(online, 'replica')} acknowledged within {WAIT_MS} ms"
    if acknowledged >= online:
        return Finding("replicas", Level.OK, detail)
    if primary.transport.topology.can_move:
        fix = "repair or remove the replicas that lag; a failover to one of them can lose a lock"
        return Finding("replicas", Level.WARNING, f"{detail}, so locks need a majority to vouch for it", fix)
    return Finding(
        "replicas", Level.RISK, detail, "repair or remove the replicas that lag; grants wait for them"
    )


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
