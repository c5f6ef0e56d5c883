"""Both on each kind of server, and on servers that fail."""

import fakeredis
import pytest

from redislock import LockError, LockTimeout, LockUnavailable

from ..support.deployments import Cluster, Independent, Replicated, connect
from ..transport.test_servers import documented_acl, user_url
from ..transport.upsets import evict_a_bystander
from .test_rate_limit import admissions, queue_up


async def exercise(world, first, second, name="a"):
    """Runs every command of the three scripts."""
    limits = [client.rate_limit(name, 2, per=60) for client in (first, second)]
    assert [await limit.try_acquire() for limit in limits * 2] == [True, True, False, False]
    with pytest.raises(LockTimeout):
        await limits[0].acquire(timeout=0.02)
    await second.rate_limit(name, 1, per=0.05).acquire(timeout=5)
    job = world.spawn(first.latch(name, 2).wait(10))
    assert [await second.latch(name, 2).arrive(id) for id in "xxy"] == [1, 1, 0]
    await world.until(job.done, 3)
    await job


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


async def test_cluster(world, cluster):
    clients = world.client(cluster.url), world.client(cluster.url)
    for name in ("a", "{tag}b", "c}{"):
        await exercise(world, *clients, f"{name}{id(world)}{world.is_async}")


async def test_the_acl_line_in_the_docs_is_enough_with_a_replica(world, caplog):
    with Replicated() as deployment:
        url = user_url(deployment.primary, *documented_acl()) + "/2"
        await exercise(world, world.client(url), world.client(url))
        refused = {entry["object"] for entry in connect(deployment.primary).acl_log()}
        assert refused <= {"client|setinfo", "client"} and not caplog.records  # redis-py's own greeting
        await world.close()


async def test_fakeredis(world):
    data, kind = fakeredis.FakeServer(), fakeredis.FakeAsyncRedis if world.is_async else fakeredis.FakeRedis
    await exercise(world, world.client(kind(server=data)), world.client(kind(server=data)))


async def test_a_quorum_gives_neither(world):
    with Independent(3) as nodes:
        client = world.quorum(nodes.urls)
        limit, latch = client.rate_limit("a", 1, per=1), client.latch("a", 1)
        for call in (limit.acquire, limit.try_acquire, latch.wait, lambda: latch.arrive("x")):
            with pytest.raises(LockError, match=r"a quorum cannot give a (rate limit|latch)"):
                await call()


async def test_an_outage_is_never_reported_as_busy(world, server, db):
    client = world.client(ttl=0.3)
    limit, latch = client.rate_limit("a", 1, per=60), client.latch("a", 1)
    await limit.acquire()
    jobs = [await queue_up(world, db, limit.acquire()), world.spawn(latch.wait())]
    server.kill()
    for call in (*jobs, limit.try_acquire(), limit.acquire(0.05), latch.wait(0.05), latch.arrive("x")):
        with pytest.raises(LockUnavailable, match="'a' on"):
            await call


async def test_after_an_eviction_calls_are_refused_and_use_up_nothing(world, db):
    db.config_set("maxmemory", "64mb")
    db.config_set("maxmemory-policy", "volatile-ttl")
    limit = world.client().rate_limit("a", 5, per=86400)
    await limit.acquire()
    evict_a_bystander(db)
    with pytest.raises(LockUnavailable, match=r"last 60 s.*allow_eviction"):
        await limit.try_acquire()
    await world.until(lambda: len(admissions(db)) == 1)
    assert await world.client(allow_eviction=True).rate_limit("a", 5, per=86400).try_acquire()
