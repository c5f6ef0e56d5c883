"""While no new connection can be made, a client carries on with those that it has."""

import contextlib
import time

import pytest

from redislock import LockUnavailable

from ..support.deployments import connect
from .network import ProxiedNodes, Table, stays_held

TTL = 2


@pytest.fixture(params=["maxclients", "refusing"])
def refuse(request, proxy, db):
    """A slot that a client gives up is gone, as when other programs are trying for one."""
    if request.param == "maxclients":
        return lambda: db.config_set("maxclients", 1)
    return lambda: setattr(proxy, request.param, True)


@pytest.mark.parametrize("refuse", ["maxclients", "ignoring"], indirect=True)
async def test_a_busy_client_that_would_like_more_connections(world, proxy, refuse):
    proxy.round_trip = 0.002
    client = await world.listening(proxy.url)
    for _ in range(50):  # one at a time: it learns the round trip, and needs no second connection yet
        await (await client.lock("a").acquire()).release()
    lease = await client.lock("held", ttl=TTL).acquire()
    refuse()
    end = time.monotonic() + TTL

    async def work(name):
        while time.monotonic() < end:
            async with client.lock(name, timeout=1):
                await world.sleep(0.005)

    await world.gather(work(f"name{n}") for n in range(4))
    assert lease.held


async def stall(world, client, proxies):
    """For so long that a request with a short limit gives up on its connection."""

    async def hasty():
        with contextlib.suppress(LockUnavailable):
            await client.lock("hasty", ttl=0.5).try_acquire()

    for proxy in proxies:
        proxy.hold()
    attempt = world.spawn(hasty())
    await world.sleep(0.7)
    for proxy in proxies:
        proxy.flow()
    await attempt


async def test_a_connection_that_stalls_is_kept_for_want_of_a_better(world, proxy, refuse):
    client = await world.listening(proxy.url)
    lease = await client.lock("held", ttl=TTL).acquire()
    refuse()
    await stall(world, client, [proxy])
    assert await stays_held(world, TTL - 0.5, lease)
    assert await client.lock("a").try_acquire()


async def test_a_quorum_keeps_its_connections_through_a_stall(world):
    with ProxiedNodes() as nodes:
        client = world.quorum(nodes.urls)
        lease = await client.lock("held", ttl=TTL).acquire()
        dbs = [connect(server) for server in nodes.servers]  # each keeps the one slot
        for db in dbs:
            await world.until(lambda db=db: db.exists("lock:held"))  # the acquire waited only for most
            db.config_set("maxclients", 1)
        await stall(world, client, nodes.proxies)
        assert await stays_held(world, TTL - 0.5, lease)


async def test_a_first_call_and_a_first_cache_read(world, proxy, other, refuse):
    await Table(world, other, "cached").read()
    client = await world.listening(proxy.url)
    lease = await client.lock("a").acquire()
    refuse()
    assert await lease.call("INCR", "count") == 1
    assert await Table(world, client).read() == "cached"
    await lease.release()


async def test_a_waiter_that_cannot_subscribe_again(world, proxy, other, refuse):
    lease = await other.lock("a").acquire()
    waiter = world.spawn((await world.listening(proxy.url)).lock("a").acquire(10))
    await world.queued(other, "a", 1)
    refuse()
    proxy.cut(subscribers_only=True)
    await world.sleep(0.3)  # for its tries to subscribe
    await lease.release()
    await world.until(waiter.done, 2)
    assert (await waiter).held
