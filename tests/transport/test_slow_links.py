"""Slow is not down: long round trips, little bandwidth, and stalls."""

import contextlib
import time

import pytest

from redislock import LockError

from .network import ProxiedNodes, Table, command, stays_held

ROUND_TRIP = 1.2
TTL = 5
BANDWIDTH = 2_000_000


async def test_leases_outlive_a_long_round_trip(world, proxy):
    client = await world.listening(proxy.url, ttl=TTL)
    locks = (
        client.lock("a"),
        client.lock("b", shared=True),
        client.semaphore("c", 2),
        client.lock_all(["d", "e"]),
    )
    leases = [await lock.acquire() for lock in locks]
    proxy.round_trip = ROUND_TRIP
    newcomer = world.spawn(client.lock("f", ttl=30).acquire())
    assert await stays_held(world, TTL + 0.2, *leases)
    assert (await newcomer).held
    proxy.round_trip = 0


async def test_a_quorum_lease_outlives_a_long_round_trip(world):
    with ProxiedNodes() as nodes:
        lease = await world.quorum(nodes.urls, ttl=TTL).lock("a").acquire()
        for proxy in nodes.proxies:
            proxy.round_trip = ROUND_TRIP
        assert await stays_held(world, TTL + 0.2, lease)


def test_run_keeps_its_command_through_a_long_round_trip(proxy):
    ttl = 8  # it ends the command when a quarter is left
    with command(proxy.url, "run", "--ttl", ttl, "a", "--", "sh", "-c", "echo began; sleep 6.5") as process:
        assert process.line() == "began"
        proxy.round_trip = ROUND_TRIP
        assert process.finish().status == 0, process.err


async def test_the_cache_still_hits_over_a_long_round_trip(world, proxy):
    table = Table(world, await world.listening(proxy.url))
    await table.read()
    proxy.round_trip = ROUND_TRIP
    for _ in range(2):
        assert await world.gather(table.read() for _ in range(4)) == ["row"] * 4
    assert table.loads == 1
    proxy.round_trip = 0


async def beside_locks(world, client, proxy, transfers):
    """Runs transfers that fill the link for 2 s, and checks that locks do not notice."""
    lease = await client.lock("held", ttl=1.5).acquire()
    proxy.bandwidth = BANDWIDTH
    job, slowest = world.spawn(world.gather(transfers)), 0
    while not job.done():
        began = time.monotonic()
        async with client.lock("other", timeout=0):
            slowest = max(slowest, time.monotonic() - began)
        await world.sleep(0.1)
    assert lease.held
    assert slowest < 1
    return await job


@pytest.mark.parametrize("count", [1, 20])
async def test_large_values_are_hits_and_leave_locks_alone(world, proxy, count):
    client = await world.listening(proxy.url)
    table, keys = Table(world, client, "x" * (2 * BANDWIDTH // count)), [f"key{n}" for n in range(count)]
    for key in keys:
        await table.read(key)
    values = await beside_locks(world, client, proxy, map(table.read, keys))
    assert (values.count(table.value), table.loads) == (count, count)


async def test_a_large_value_is_stored_and_leaves_locks_alone(world, proxy, other):
    client = await world.listening(proxy.url)
    table = Table(world, client, "x" * 2 * BANDWIDTH)
    await Table(world, client).read("small")  # so that no script is missing, and the value is sent once
    await beside_locks(world, client, proxy, [table.read()])
    assert len(await Table(world, other).read()) == len(table.value)


async def test_a_large_reply_to_call_leaves_locks_alone(world, proxy, db):
    db.set("large", "x" * 2 * BANDWIDTH)
    client = await world.listening(proxy.url)
    lease = await client.lock("a").acquire()
    (value,) = await beside_locks(world, client, proxy, [lease.call("GET", "large")])
    assert len(value) == 2 * BANDWIDTH


async def whatever_comes_of(request):
    with contextlib.suppress(LockError):
        await request


NEIGHBOURS = {
    "acquire": lambda world, client: client.lock("b").try_acquire(),
    "cache read": lambda world, client: Table(world, client).read(),
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
async def test_a_call_keeps_its_own_limit_in_a_stall(world, proxy, db, neighbour):
    client = await world.listening(proxy.url)
    lease = await client.lock("a").acquire()
    assert await lease.call("INCR", "count") == 1
    proxy.hold_replies_from(b"INCR")
    call = world.spawn(lease.call("INCR", "count"))
    await world.until(lambda: db.get("count") == b"2")
    beside = world.spawn(whatever_comes_of(NEIGHBOURS[neighbour](world, client)))
    await world.sleep(1.8)
    proxy.resume()
    await beside
    assert await call == 2
    assert db.get("count") == b"2"


async def test_a_short_ttl_does_not_shorten_another_locks_limit(world, proxy, db):
    client = await world.listening(proxy.url)
    proxy.hold("replies")
    patient = world.spawn(client.lock("patient").try_acquire())
    await world.until(lambda: db.exists("lock:patient"))
    hasty = world.spawn(whatever_comes_of(client.lock("hasty", ttl=0.5).try_acquire()))
    await world.sleep(0.7)
    proxy.resume()
    await hasty
    assert (await patient).held
