"""A server that evicts keys gives no grant that an eviction could have made possible."""

import time

import pytest

from redislock import LockUnavailable
from redislock.testing import Server

from ..support.deployments import Independent, connect, leftovers
from .network import Table, command
from .upsets import SLACK, every_kind, evict_a_bystander, hold_every_kind, rivals, try_all

EVICTING = ("--maxmemory", "64mb", "--maxmemory-policy", "volatile-ttl")


@pytest.fixture
def server():
    with Server(*EVICTING) as server:
        yield server


async def assert_refused(locks, policy="volatile-ttl"):
    for lock in locks:
        with pytest.raises(LockUnavailable) as refusal:
            await lock.try_acquire()
        assert all(word in str(refusal.value) for word in (policy, "noeviction", "allow_eviction"))


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lru", "volatile-ttl"])
async def test_evicted_locks_get_no_second_holder_and_their_holders_are_told(world, db, policy):
    db.config_set("maxmemory-policy", policy)
    other = await world.listening()
    leases = await hold_every_kind(world.client())
    db.config_set("maxmemory", db.info()["used_memory"] + 1_000_000)
    for n in range(20_000):
        db.set(f"filler:{n}", bytes(50_000), ex=3600)
        if not db.keys("lock:*"):
            break
    assert not db.keys("lock:*")
    db.config_set("maxmemory", "64mb")
    await assert_refused([*rivals(other), *rivals(world.client())], policy)
    await world.until(lambda: all(lease.lost for lease in leases), 2 + SLACK)


async def test_locks_work_until_an_eviction_and_then_a_refusal_leaves_no_key(world, client, db):
    for lease in await hold_every_kind(client):
        await lease.release()
    evict_a_bystander(db)
    await assert_refused([*every_kind(client), *every_kind(world.client())])
    assert [info async for info in client.list()] == []
    assert not [key for key in leftovers(db) if key.endswith((b"alone", b"read", b"permit", b"first"))]


async def test_a_holder_that_was_spared_goes_on_but_hands_over_to_nobody(world, client, other, db):
    lease = await client.lock("a").acquire()
    waiter = world.spawn(other.lock("a").acquire(timeout=3))
    await world.queued(client, "a", 1)
    evict_a_bystander(db)
    await lease.extend(60)
    assert await lease.call("INCR", "count") == 1
    await lease.release()
    with pytest.raises(LockUnavailable, match="volatile-ttl"):
        await waiter
    await world.until(lambda: not db.exists("lock:a"), 3)


async def test_grants_resume_once_the_longest_ttl_has_passed(world, db):
    client = await world.listening(ttl=1)
    start = time.monotonic()
    evict_a_bystander(db)

    async def is_granted():
        try:
            return await client.lock("a").try_acquire()
        except LockUnavailable:
            await world.sleep(0.05)

    await world.until(is_granted, 3 + SLACK)
    assert time.monotonic() - start > 2.9
    await assert_refused([client.lock("b", ttl=60), world.client(ttl=60).lock("b", ttl=1)])


async def test_a_server_that_is_reconfigured_to_evict_is_noticed(world, db):
    db.config_set("maxmemory-policy", "noeviction")
    client = await world.listening()
    db.config_set("maxmemory-policy", "volatile-ttl")
    evict_a_bystander(db)
    await world.sleep(1)
    await assert_refused([client.lock("a")])


async def test_allow_eviction_and_the_cache_never_refuse(world, client, db):
    evict_a_bystander(db)
    assert all(await try_all(world, every_kind(world.client(allow_eviction=True))))
    table = Table(world, client)
    assert [await table.read(), await table.read(), table.loads] == ["row", "row", 1]
    await table.cache.write("key", lambda: None)
    assert [await table.read(), table.loads] == ["row", 2]


async def test_a_quorum_refuses_when_most_nodes_have_evicted(world):
    with Independent(0) as nodes:
        urls = [nodes.start(*EVICTING).url for _ in range(3)]
        client = world.quorum(urls)
        evict_a_bystander(connect(nodes.servers[0]))
        assert await client.lock("a").try_acquire()
        evict_a_bystander(connect(nodes.servers[1]))
        await assert_refused([client.lock("b")])
        assert await world.quorum(urls, allow_eviction=True).lock("c").try_acquire()


@pytest.mark.parametrize(
    "setting", [("maxmemory-policy", "noeviction"), ("maxmemory", 0)], ids=["noeviction", "no limit"]
)
async def test_a_server_that_cannot_evict_gets_no_extra_command(world, db, setting):
    db.config_set(*setting)
    client = await world.listening()
    db.config_resetstat()
    for _ in range(200):
        async with client.lock("a"):
            pass
    calls = {name: each["calls"] for name, each in db.info("commandstats").items()}
    assert calls.get("cmdstat_info", 0) < 20 and 400 <= calls["cmdstat_evalsha"] < 420


def test_a_command_is_refused_unless_it_allows_eviction(server, db):
    evict_a_bystander(db)
    with command(server.url, "run", "job", "--timeout", "0", "--", "echo", "ran") as refused:
        assert (refused.finish().status, refused.out) == (69, "") and "volatile-ttl" in refused.err
    with command(server.url, "run", "job", "--allow-eviction", "--", "echo", "ran") as allowed:
        assert (allowed.finish().status, allowed.out) == (0, "ran\n")
