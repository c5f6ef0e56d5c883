"""Faults after which a server's word cannot be taken: restarts, eviction, lost replicas and partitions.

Those with a `meanwhile` call it while the harm lasts, so that `together` can add a second fault.
"""

import contextlib
import itertools
import math
import time

import redis

from redislock.transport.trust.judge import LOOK_EVERY

from ..support import network
from ..support.deployments import connect
from .faults import (
    a_while,
    await_catching_up,
    count_of,
    counts_as,
    cut_connections,
    drop_replies,
    flush_scripts,
    frozen,
    keeping,
    shard,
)
from .workload import KEPT, LASTING, RISKED, SLOW, TTL, names_of


def _nothing():
    pass


def together(first, second):
    def both(run, random):
        first(run, random, meanwhile=lambda: second(run, random))

    both.__name__, both.count = f"{first.__name__}+{second.__name__}", count_of(first)
    return both


def stop_worker(run, random):
    """Whatever it is doing: during another fault there may be no holder to wait for."""
    with frozen(random.choice(run.fleet.workers)):
        time.sleep(a_while(random))


def _ballast(name, number):
    return f"ballast:{number}:{name}"  # the name's braces put it on that shard


def _unload(db):
    for key in db.scan_iter("ballast:*", count=1000):
        db.delete(key)


# Restarts


def _crash(server, random, *arguments):
    server.kill()
    time.sleep(random.choice([0, 0.2]))
    with _starting_with(server, *arguments):
        server.start()


@contextlib.contextmanager
def _starting_with(server, *arguments):
    usual = server.arguments
    server.arguments = [*usual, *map(str, arguments)]
    yield
    server.arguments = usual


@contextlib.contextmanager
def _contested(run, prefix):
    """Each worker holds a lease throughout, and at the end asks for those of the others."""
    with keeping(run, run.fleet.workers, LASTING.ttl, prefix) as names:
        yield names
        run.order(run.fleet.workers, "covet", names, LASTING.ttl)


@counts_as("restarts")
def restart_empty(run, random, meanwhile=_nothing):
    (server,) = run.scenario.primaries()
    with _contested(run, KEPT):
        run.check_call_logs()  # they are about to be lost
        _crash(server, random)
        meanwhile()


@counts_as("restarts")
def restart_from_snapshot(run, random, meanwhile=_nothing):
    """The snapshot has holders that have left and values that were invalidated, and lacks the kept leases."""
    (server,) = run.scenario.primaries()
    db, snapshot = connect(server), server.directory / "snapshot.rdb"  # `start` deletes dump.rdb
    db.save()
    (server.directory / db.config_get("dbfilename")["dbfilename"]).replace(snapshot)
    time.sleep(random.uniform(0.1, 0.5))
    with _contested(run, KEPT):
        run.check_call_logs()
        _crash(server, random, "--dbfilename", snapshot.name)
        meanwhile()


def crash_again(run, random):
    """While leases are being written back, or just after."""
    time.sleep(random.uniform(0, 0.5))
    _crash(*run.scenario.primaries(), random)


# Eviction

_HEADROOM, _BALLAST_SIZE, _PRESSURE_LASTS = 2**21, 2**15, 0.5


@contextlib.contextmanager
def _noting_evictions(run, server):
    """Yields a function that tells the checker which keys the server has evicted since its last call."""
    db, since = connect(server), time.monotonic()
    db.config_set("notify-keyspace-events", "Ee")

    def note():
        nonlocal since
        asked, keys = time.monotonic(), []
        events.ping()  # its answer comes after every event so far
        while (event := events.get_message(timeout=None))["type"] != "pong":
            keys.append(event["data"].decode())
        for key in keys:
            run.excuses.note_eviction(key, since, time.monotonic())
        since = asked
        return keys

    with db.pubsub() as events:
        events.subscribe("__keyevent@0__:evicted")
        events.get_message(timeout=None)
        yield note
    db.config_set("notify-keyspace-events", "")


def _evict(run, random, policy, meanwhile):
    name = random.choice(names_of(SLOW, run.styles))
    server = run.scenario.primary_of(name)
    db, numbers, evicted = connect(server), itertools.count(), []

    def press():
        for number in itertools.islice(numbers, 50):
            with contextlib.suppress(redis.OutOfMemoryError):
                db.set(_ballast(name, number), bytes(_BALLAST_SIZE), ex=3600)
        evicted.extend(note())
        return time.monotonic() > until and any(key.startswith("lock:") for key in evicted)

    run.check_call_logs()  # allkeys-lru takes them too
    with _noting_evictions(run, server) as note:
        # The limit is out of reach until every client has had time to see that there is one.
        db.config_set("maxmemory", 2**40)
        db.config_set("maxmemory-policy", policy)
        time.sleep(LOOK_EVERY + 0.2)
        with _contested(run, RISKED):
            db.config_set("maxmemory", db.info("memory")["used_memory"] + _HEADROOM)
            until = time.monotonic() + _PRESSURE_LASTS
            run.expect(press, "a lock to be evicted")
            meanwhile()
        _unload(db)
        db.config_set("maxmemory", 0)
        db.config_set("maxmemory-policy", "noeviction")
        evicted.extend(note())
    run.outcome.figures["keys evicted"] += len(evicted)


@counts_as("evictions")
def evict_volatile_lru(run, random, meanwhile=_nothing):
    _evict(run, random, "volatile-lru", meanwhile)


@counts_as("evictions")
def evict_allkeys_lru(run, random, meanwhile=_nothing):
    _evict(run, random, "allkeys-lru", meanwhile)


@counts_as("evictions")
def evict_volatile_ttl(run, random, meanwhile=_nothing):
    _evict(run, random, "volatile-ttl", meanwhile)


# One replica. No failover follows before it has caught up, because promoting it could lose any lock.


@contextlib.contextmanager
def _without_harm(run):
    with keeping(run, run.fleet.workers, LASTING.ttl):
        yield
        await_catching_up(run)


def _await_service(run):
    time.sleep(TTL)  # by now the replica has been missed
    run.await_grants(run.names, time.monotonic())


def freeze_replica(run, random, meanwhile=_nothing):
    """It stays stopped until every name has been granted without it."""
    _, _, replicas = shard(run, random)
    with _without_harm(run), frozen(random.choice(replicas)):
        meanwhile()
        _await_service(run)


def lag_replica(run, random):
    """It runs only in short bursts, so it acknowledges late: just in time, or just too late."""
    _, _, replicas = shard(run, random)
    replica, lag = random.choice(replicas), random.choice([0.3, 0.9])
    with _without_harm(run):
        for _ in range(math.ceil(2.5 / lag)):
            with frozen(replica):
                time.sleep(lag)
            time.sleep(0.01)


def load_replica(run, random):
    """It restarts, and goes on loading its copy until every name has been granted without it."""
    name, primary, replicas = shard(run, random)
    replica, db = random.choice(replicas), connect(primary)
    db.mset({_ballast(name, number): random.randbytes(1024) for number in range(1000)})
    slowly = ("--key-load-delay", 50_000, "--loading-process-events-interval-bytes", 1024)
    with _without_harm(run):
        replica.kill()
        with _starting_with(replica, *slowly):
            run.scenario.restart_as_replica(replica, primary)
        run.expect(lambda: connect(replica).info("persistence")["loading"], "the replica to load")
        _await_service(run)
        connect(replica).config_set("key-load-delay", 0)
    _unload(db)


# Partitions

_OUTLASTS_FAILOVER = 2.0


def _sides(run, random, with_workers):
    """The near side has the primary and one replica. Each side has a sync and an async worker, or none."""
    _, primary, replicas = shard(run, random)
    companion, heir = random.sample(replicas, 2)
    near, far = run.scenario.deployment.sides([primary, companion])
    if with_workers:
        seats = [random.choice([0, 2]), random.choice([1, 3])]
        for worker in run.fleet.workers:
            (near if worker.seat in seats else far).append(network.client_host(worker.seat))
    return near, far, heir


@contextlib.contextmanager
def _losing(run, traffic):
    began = time.monotonic()
    try:
        with network.losing(traffic):
            yield
    finally:
        run.excuses.partitions.append((began, time.monotonic()))


def _partition(run, random, with_workers, meanwhile):
    near, far, heir = _sides(run, random, with_workers)
    majority = [each for each in run.fleet.workers if network.client_host(each.seat) not in near]
    with _losing(run, network.everything(near, far)):
        meanwhile()
        run.await_promotion([heir])
        promoted = time.monotonic()
        run.await_grants([actor for worker in majority for actor in worker.actors], promoted)
        time.sleep(max(0, promoted + _OUTLASTS_FAILOVER - time.monotonic()))


@counts_as("partitions")
def partition_with_workers(run, random, meanwhile=_nothing):
    _partition(run, random, True, meanwhile)


@counts_as("partitions")
def partition_of_servers(run, random, meanwhile=_nothing):
    """The workers reach both sides, so both primaries answer them."""
    _partition(run, random, False, meanwhile)


@counts_as("partitions")
def partition_one_way(run, random):
    """Not every such cut leads to a failover, so it lasts as long as one would take."""
    near, far, _ = _sides(run, random, with_workers=random.random() < 0.5)
    lose = random.choice([network.packets, network.connections])
    with _losing(run, lose(*random.sample([near, far], 2))):
        time.sleep(run.scenario.failover_takes + _OUTLASTS_FAILOVER)


RESTARTS = (
    restart_empty,
    restart_from_snapshot,
    together(restart_empty, crash_again),
    together(restart_from_snapshot, drop_replies),
)
EVICTIONS = (
    evict_volatile_lru,
    evict_allkeys_lru,
    evict_volatile_ttl,
    together(evict_volatile_lru, stop_worker),
)
OF_ONE_REPLICA = (freeze_replica, lag_replica, load_replica, together(freeze_replica, cut_connections))
PARTITIONS = (
    partition_with_workers,
    partition_of_servers,
    partition_one_way,
    together(partition_with_workers, stop_worker),
    together(partition_of_servers, cut_connections),
    together(partition_with_workers, flush_scripts),
)
