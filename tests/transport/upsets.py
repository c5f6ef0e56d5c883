"""What the tests of restarts, eviction and ailing replicas share."""

import contextlib
import os
import signal
import time

import pytest

from redislock.cache import AsyncBloomFilter, BloomFilter

from ..support.deployments import Replicated, await_replicas, wait_for
from ..support.proxy import Proxy
from ..support.world import real

GRACE = 2.0  # the default restart_grace
SLACK = 1.5  # what a loaded machine may add to a promised time
SNAPSHOTS = ("--dbfilename", "kept.rdb")  # Server.start() deletes only dump.rdb


def every_kind(client, tag="", **options):
    return [
        client.lock(f"{tag}alone", **options),
        client.lock(f"{tag}read", shared=True, **options),
        client.semaphore(f"{tag}permit", 1, **options),
        client.lock_all([f"{tag}first", f"{tag}second"], **options),
    ]


def rivals(client, **options):
    """For each of `every_kind`, a lock that it keeps out."""
    return [
        client.lock("alone", **options),
        client.lock("read", **options),
        client.semaphore("permit", 1, **options),
        client.lock("second", **options),
    ]


async def hold_every_kind(client, tag="", **options):
    return [await lock.acquire() for lock in every_kind(client, tag, **options)]


async def try_all(world, locks):
    return await world.gather([lock.try_acquire() for lock in locks])


async def is_stored(client, lease):
    """Whether Redis names this lease, with its fence, as the only holder of each of its names."""
    infos = {name: await client.inspect(name) for name in lease.fences}
    return all(
        info and [holder.fence for holder in info.holders] == [lease.fences[name]]
        for name, info in infos.items()
    )


async def crash(world, *servers, down=0.05):
    for server in servers:
        server.kill()
    await world.sleep(down)
    for server in servers:
        server.start()


async def timed(awaitable):
    start = time.monotonic()
    return await awaitable, time.monotonic() - start


def bloom(world, client):
    kind = AsyncBloomFilter if world.is_async else BloomFilter
    return world.adapt(kind(real(client), "rows", capacity=1000))


def evict_a_bystander(db):
    """Under volatile-ttl: one real eviction, of a key that is nobody's lock."""
    before = db.config_get("maxmemory")["maxmemory"]
    evicted = db.info()["evicted_keys"]
    db.config_set("maxmemory-samples", 64)
    db.setrange("bystander", 4_000_000, "x")  # a large SET would fill a query buffer too
    with db.pipeline() as together:
        together.pexpire("bystander", 1000)
        together.config_set("maxmemory", db.info()["used_memory"] - 1_000_000).execute()
    wait_for(lambda: db.info()["evicted_keys"] > evicted, 5)
    db.config_set("maxmemory", before)


@contextlib.contextmanager
def frozen(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


class Distant(Replicated):
    """Its one replica is 300 ms away."""

    def build(self):
        super().build(0)
        link = self.enter_context(contextlib.closing(Proxy(self.primary.port)))
        self.replicas = [self.start("--replicaof", "127.0.0.1", link.port)]
        await_replicas(self.primary, 1)
        link.round_trip = 0.3


def loading_slowly(db, microseconds):
    """The arguments with which a server of `db`'s version takes that long for each key, and answers."""
    if db.info("server")["redis_version"].startswith("6."):
        pytest.skip("Redis 6.2 has no setting that makes it answer while it loads so little data")
    return "--key-load-delay", microseconds, "--loading-process-events-interval-bytes", 1024


def slow_to_load(db, seconds):
    """Fills a server. Returns the arguments with which another takes that long to load its data."""
    db.mset({f"row:{n}": os.urandom(1024) for n in range(200)})
    return loading_slowly(db, seconds * 5000)
