"""Redis Cluster."""

import contextlib
import os
import signal

import pytest

from redislock import LockUnavailable

from ..api.test_input import ODD_NAMES
from ..support.deployments import Cluster, connect, leftovers, version, wait_for
from ..transport.test_servers import exercise


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    for server in shared_cluster.servers:
        connect(server).flushall()
        connect(server).config_resetstat()
    return shared_cluster


def name_on(cluster, server):
    return next(f"n{n}" for n in range(100) if cluster.owner(f"lock:n{n}") is server)


async def test_from_a_url_to_any_node_and_from_the_users_client(world, cluster):
    own = world.redis.RedisCluster("127.0.0.1", cluster.servers[0].port, decode_responses=True)
    await exercise(world, world.client(cluster.servers[1].url), world.client(own))


async def test_odd_names_lock_all_and_list_cover_every_shard(world, cluster):
    client = world.client(cluster.url)
    async with client.lock_all(ODD_NAMES):
        assert all(leftovers(connect(server)) for server in cluster.servers)
        assert sorted([info.name async for info in world.client(cluster.url).list()]) == sorted(ODD_NAMES)
    assert not any(leftovers(connect(server)) for server in cluster.servers)


async def test_without_the_right_to_read_the_map_it_follows_redirects(world, cluster):
    for server in cluster.servers:
        connect(server).execute_command("ACL", "SETUSER", "app", "on", ">x", "~*", "&*", "+@all", "-cluster")
    async with world.client(cluster.url.replace("//", "//app:x@")).lock_all(["a", "b", "c", "d"]):
        assert sum(len(leftovers(connect(server))) for server in cluster.servers) == 4


async def test_a_handover_is_pushed_and_stays_off_the_cluster_bus(world, cluster):
    client, other = world.client(cluster.url), world.client(cluster.url)
    for server in cluster.servers:
        db, name = connect(server), name_on(cluster, server)
        lease = await other.lock(name).acquire()
        waiter = world.spawn(client.lock(name).acquire())
        await world.until(
            lambda db=db: any(b"PUBLISH" in entry for key in db.keys("*waiters*") for entry in db.hvals(key))
        )
        await lease.release()
        await world.until(waiter.done, 1)
        assert ("cmdstat_publish" in db.info("commandstats")) == (version(server) < (7,))


async def test_call_needs_keys_in_the_locks_slot(world, cluster):
    async with world.client(cluster.url).lock("{product:1}") as lease:
        assert await lease.call("INCR", "stock:{product:1}") == 1
        with pytest.raises(ValueError, match="hash tag"):
            await lease.call("INCR", "stock")


async def test_a_slot_moves_under_a_holder_and_a_waiter(world, cluster):
    client, other = world.client(cluster.url), world.client(cluster.url)
    lease = await client.lock("moving", ttl=0.9).acquire()
    waiter = world.spawn(other.lock("moving", ttl=6).acquire())
    await world.queued(client, "moving", 1)
    elsewhere = next(server for server in cluster.servers if server is not cluster.owner("lock:moving"))
    bystander = name_on(cluster, elsewhere)
    with cluster.migrating("lock:moving") as move_keys:
        await world.sleep(1)
        move_keys()
        await world.sleep(1)
        assert await other.lock(bystander).try_acquire()
    assert lease.held and not waiter.done()
    await lease.release()
    assert (await waiter).fence > lease.fence


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_shard_fails_over_and_the_others_never_notice(world, fault):
    with Cluster(replicas=1) as cluster:
        doomed = cluster.servers[0]
        client, other = world.client(doomed.url), world.client(doomed.url)
        name, calm = name_on(cluster, doomed), name_on(cluster, cluster.servers[1])
        lease, bystander = await client.lock(name).acquire(), await client.lock(calm, ttl=2).acquire()
        waiter = world.spawn(other.lock(name).acquire())
        await world.queued(client, name, 1)
        os.kill(doomed.pid, fault)
        await lease.extend(60)
        assert bystander.held and not waiter.done()
        await lease.release()
        assert (await waiter).fence > lease.fence


@pytest.mark.parametrize("cut_off", [True, False])
async def test_only_a_majority_of_primaries_can_confirm_one_whose_replica_has_left(world, cut_off):
    with Cluster(replicas=1, node_timeout_ms=15000) as cluster:
        name = name_on(cluster, cluster.servers[0])
        db = connect(cluster.servers[0])
        db.set(name, "", px=1)  # a replica that has acknowledged nothing is taken to be still loading
        wait_for(lambda: db.info("replication")["slave0"]["offset"])
        client = world.client(cluster.url.replace("127.0.0.1", "localhost"))  # two addresses for one node
        await (await client.lock(name).acquire()).release()
        for server in cluster.servers[1:5] if cut_off else [cluster.servers[3]]:
            server.kill()
        with pytest.raises(LockUnavailable) if cut_off else contextlib.nullcontext():
            assert (await client.lock(name, timeout=5).acquire()).held


async def test_many_leases_in_a_moving_slot_are_each_redirected_a_few_times(world, cluster):
    lease = await world.client(cluster.url, prefix="{app}:").lock_all(map(str, range(200))).acquire()
    source = connect(cluster.owner("{app}"))
    with cluster.migrating("{app}") as move_keys:
        move_keys()
        await lease.extend(100)
        assert source.info("errorstats")["errorstat_ASK"]["count"] < 2000


async def test_a_new_client_does_not_take_a_primary_whose_replica_is_away_for_a_lone_one(world):
    with Cluster(replicas=1, node_timeout_ms=15000) as cluster:
        primary, name = cluster.servers[0], name_on(cluster, cluster.servers[0])
        wait_for(
            lambda: all(len(entry) == 4 for entry in connect(primary).execute_command("CLUSTER", "SLOTS"))
        )
        os.kill(cluster.servers[3].pid, signal.SIGSTOP)
        connect(primary).client_kill_filter(_type="slave")
        for other in cluster.servers[1:3]:  # who would vouch for it
            other.kill()
        with pytest.raises(LockUnavailable, match="replica"):
            await world.client(primary.url).lock(name).acquire(timeout=3)
