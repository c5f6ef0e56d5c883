"""Orderings in which a server's word could be taken too readily, or doubted for nothing."""

import asyncio
import threading
import time

import pytest

from redislock import LockTimeout, LockUnavailable
from redislock.cache import AsyncBloomFilter, AsyncCache, BloomFilter, Cache
from redislock.cache.protocol import SWEEP
from redislock.locks.keys import Keyspace
from redislock.runtime import now
from redislock.testing import Server
from redislock.transport.trust import inquiries

from ..support.deployments import Cluster, Sentinel, await_replicas, connect, wait_for
from ..support.world import real, session_of
from .upsets import loading_slowly

KEEPS_SNAPSHOT = ("--dbfilename", "kept.rdb")


def cache_of(world, client):
    return world.adapt((AsyncCache if world.is_async else Cache)(real(client)))


def returning(world, value):
    async def load():
        return value

    return load if world.is_async else lambda: value


async def test_the_grace_of_a_cluster_node_begins_when_it_takes_writes(world):
    """For its first two seconds a restarted primary says CLUSTERDOWN."""
    with Cluster(shards=1, node_timeout_ms=15000) as cluster:
        lease = await (await world.listening(cluster.url)).lock("a").acquire()
        other, node = await world.listening(cluster.url), cluster.servers[0]
        node.kill()
        await world.sleep((0.93 - time.time()) % 1)  # its uptime is then rounded up the most
        node.start()
        with pytest.raises(LockTimeout):
            await other.lock("a").acquire(5.5)
        assert lease.held


async def test_a_caller_that_has_waited_through_a_long_load_is_granted_after_the_grace(world):
    slowly = loading_slowly(connect(world.server), 1000)
    with Server(*KEEPS_SNAPSHOT, *slowly) as server:
        client, db = await world.listening(server.url), connect(server)
        db.mset(dict.fromkeys(range(2000), "x" * 10))
        db.save()
        server.kill()
        (starting := threading.Thread(target=server.start)).start()
        wait_for(lambda: db.info()["loading"])
        try:
            assert await client.lock("a").acquire(8)
        finally:
            starting.join()


async def test_the_grace_of_a_primary_that_needs_a_replica_begins_when_it_has_one(world, pair):
    pair.primary.arguments += ["--min-replicas-to-write", "1"]
    lease = await (await world.listening(pair.url)).lock("a").acquire()
    pair.link.go_down()
    pair.primary.kill()
    pair.primary.start()
    await world.sleep(3.1)  # by default a replica's copy is not even begun for 5 s
    pair.link.resume()
    db = connect(pair.primary)
    await world.until(lambda: lease.lost or db.exists("lock:a"))
    assert lease.held


@pytest.mark.parametrize("in_snapshot", ["", "ab"])
async def test_every_lease_is_written_back_before_any_waits_to_be_vouched_for(world, in_snapshot):
    with Sentinel(down_after_ms=30000) as deployment:
        url = f"redis+sentinel://127.0.0.1:{deployment.sentinels[0].port}/main"  # as behind one name
        client, primary = await world.listening(url), deployment.primary
        leases = [await client.lock(name).acquire() for name in in_snapshot]
        connect(primary).save()
        (primary.directory / "dump.rdb").rename(primary.directory / "kept.rdb")
        primary.arguments += KEEPS_SNAPSHOT
        leases += [await client.lock(name).acquire() for name in "abcde" if name not in in_snapshot]
        primary.arguments += ["--repl-diskless-sync-delay", "5"]  # the default
        primary.kill()
        primary.start()
        db = connect(primary)
        asker = world.spawn(world.client(url).lock("another").acquire(10))  # with which the grace begins
        await world.until(lambda: any(each.lost for each in leases) or len(db.keys("lock:?")) == 5)
        await asker
        assert [lease.held for lease in leases] == [True] * 5


async def test_a_server_that_is_greeted_before_it_has_loaded_a_key_may_yet_load_a_stale_value(world):
    slowly = loading_slowly(connect(world.server), 1000)
    with Server(*KEEPS_SNAPSHOT, *slowly) as server:
        db, cache = connect(server), cache_of(world, world.client(server.url + "/1"))
        await cache.get_or_load("k", returning(world, "old"), ttl=60)
        db.eval("for i = 1, 1000 do redis.call('SET', i, string.rep('x', 10), 'PX', 500) end", 0)
        db.save()  # these come first in it, and will have expired
        await cache.invalidate("k")
        server.kill()
        await world.sleep(0.5)
        (starting := threading.Thread(target=server.start)).start()
        wait_for(lambda: db.info()["loading"])
        cache = cache_of(world, world.client(server.url + "/1"))
        await cache.get_or_load("other", returning(world, 1), ttl=60)
        starting.join()
        assert await cache.get_or_load("k", returning(world, "new"), ttl=60) == "new"


async def test_a_filter_on_a_replaced_primary_turns_no_key_away(world, pair):
    kind = AsyncBloomFilter if world.is_async else BloomFilter
    here, there = (
        world.adapt(kind(real(world.client(each.url)), "ids", capacity=100))
        for each in (pair.primary, pair.replica)
    )
    await here.build(lambda: ["a"])
    assert not await here.might_contain("b")
    connect(pair.replica).replicaof("NO", "ONE")
    await there.add("b")
    await world.sleep(0.15)
    assert await here.might_contain("b")


async def test_an_idle_client_knows_of_a_replica_that_came_back_and_was_promoted(world):
    with Sentinel(replicas=0, sentinels=1, down_after_ms=30000) as deployment:
        idle = await world.listening(deployment.url)
        replica = deployment.start("--replicaof", "127.0.0.1", deployment.primary.port)
        await_replicas(deployment.primary, 1)
        sentinel = connect(deployment.sentinels[0])
        sentinel.execute_command("SENTINEL", "RESET", "main")  # or it would take 10 s to see the replica
        await world.sleep(1.5)
        deployment.fail_over()
        wait_for(lambda: deployment.leader() is replica)
        lease = await world.client(deployment.url).lock("a").acquire()
        assert not await idle.lock("a").try_acquire()
        assert lease.held


async def test_an_idle_reader_does_not_stay_on_a_primary_that_a_new_replica_has_replaced(world):
    with Sentinel(replicas=0, sentinels=1, down_after_ms=30000) as deployment:
        idle = cache_of(world, world.client(deployment.url))
        await idle.get_or_load("k", returning(world, "old"), ttl=60)
        replica = deployment.start("--replicaof", "127.0.0.1", deployment.primary.port)
        await_replicas(deployment.primary, 1)
        connect(deployment.sentinels[0]).execute_command("SENTINEL", "RESET", "main")
        await world.sleep(1.5)
        deployment.fail_over()
        wait_for(lambda: deployment.leader() is replica)
        await cache_of(world, world.client(deployment.url)).invalidate("k")
        assert await idle.get_or_load("k", returning(world, "new"), ttl=60) == "new"


async def test_a_greeting_from_before_a_restart_does_not_end_the_grace(world, server, db):
    client = await world.listening(restart_grace=60)
    late, opened_at = db.connection_pool.get_connection(), now()
    late.send_command("INFO")
    report = late.read_response()
    server.kill(), server.start()
    await client.inspect("reconnected")
    session = session_of(client)
    with session.runtime.mutex:
        assert session.servers.transports[0].topology.primary.trust.greeted(report, opened_at)
    with pytest.raises(LockUnavailable, match="restart_grace"):
        await client.lock("a").try_acquire()


def evict_one(db):
    db.set("victim", "x" * 2_000_000, ex=1)
    db.config_set("maxmemory", db.info()["used_memory"] - 1_000_000)
    wait_for(lambda: db.info()["evicted_keys"])
    db.config_set("maxmemory", "1gb")


async def test_an_idle_client_does_not_take_an_old_eviction_for_a_new_one(world):
    with Server("--maxmemory", "1gb", "--maxmemory-policy", "volatile-ttl") as server:
        idle = await world.listening(server.url, ttl=3)
        evict_one(connect(server))
        with pytest.raises(LockUnavailable, match="evicted"):
            await world.client(server.url, ttl=3).lock("a").try_acquire()
        await world.sleep(3.1)
        assert await world.client(server.url, ttl=3).lock("b").try_acquire()
        assert await idle.lock("c").try_acquire()


async def test_a_holder_hears_of_an_eviction_under_a_limit_that_was_set_after_its_grant(
    world, db, monkeypatch
):
    monkeypatch.setattr(inquiries, "HOLDERS_LOOK_EVERY", 0.5)
    lease = await (await world.listening()).lock("a", ttl=60).acquire()
    db.config_set("maxmemory-policy", "volatile-ttl")
    db.config_set("maxmemory", "1gb")
    await world.sleep(1.5)
    db.config_set("maxmemory", 1)
    wait_for(lambda: not db.exists("lock:a"))
    db.config_set("maxmemory", "1gb")
    await world.until(lambda: lease.lost, 3)  # when a client with a short ttl is granted it


async def test_a_cluster_of_one_shard_goes_on_without_its_replica(world):
    with Cluster(shards=1, replicas=1) as cluster:
        client = await world.listening(cluster.url)
        cluster.servers[1].kill()
        assert await client.lock("a").acquire(5)


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_a_voided_load_that_ends_between_two_pages_of_a_sweep_leaves_no_value(world):
    with Server(*KEEPS_SNAPSHOT) as server:
        db, cache, ends = connect(server), cache_of(world, world.client(server.url)), asyncio.Event()
        keys = [f"k{number}" for number in range(60)]

        async def load():
            await ends.wait()
            return "old"

        db.mset(dict.fromkeys(range(2000), ""))
        loads = [world.spawn(cache.get_or_load(key, load, ttl=60)) for key in keys]
        await world.until(lambda: len(db.keys("*}load:*")) == len(keys))
        db.save()
        for key in keys:
            await cache.invalidate(key)
        server.kill()
        server.start()
        keyspace = Keyspace("cache:")
        page = db.info()["run_id"], "always", 0, keyspace.prefix, keyspace.glob("~rl{*")
        assert db.eval(SWEEP.source, 1, keyspace.stem(0) + b"run", *page) != b"done"  # as others would
        ends.set()
        await asyncio.gather(*loads)
        assert {await cache.get_or_load(key, returning(world, "new"), ttl=60) for key in keys} == {"new"}
