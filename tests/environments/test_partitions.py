"""A primary is cut off with one of its two replicas and a client, and the other side elects a new one."""

import asyncio
import contextlib
import itertools
import json
import time

import pytest

from redislock import LockError
from redislock.cache import AsyncCache, Cache

from ..chaos.checker import STALE_FOR
from ..support import network, separable
from ..support.alone import alone
from ..support.children import Child
from ..support.deployments import connect
from ..support.world import real

TTL = 4
NEAR, FAR = network.client_host(0), network.client_host(1)
DEPLOYMENTS = {
    "sentinel": lambda: separable.Sentinel(replicas=2),
    # A cut-off node refuses writes by itself after this long, which must leave it time to do harm.
    "cluster": lambda: separable.Cluster(replicas=2, node_timeout_ms=3000),
}
FAR_SIDE = """
import json
from redislock.cache import AsyncCache, Cache
from tests.support import network, world as worlds
seed, address, name = json.loads(url)
network.connect_from(address)
client = world.client(seed, ttl=30)
cache = world.adapt((AsyncCache if world.is_async else Cache)(worlds.real(client)))
async def when_done(attempt):
    while True:
        try:
            await attempt()
            return time.monotonic()
        except redislock.LockError:
            await world.sleep(0.05)
say(await when_done(lambda: cache.invalidate("price")), await when_done(client.lock(name).acquire))
"""


def cache_of(world, url, local_size):
    client = real(world.client(url, ttl=TTL))
    return world.adapt((AsyncCache if world.is_async else Cache)(client, local_size=local_size))


def loader(world, value):
    return (lambda: asyncio.sleep(0, value)) if world.is_async else lambda: value


def shard_with_the_price(deployment):
    """Its primary, one of its replicas, and two lock names that live there."""
    roles = {server: connect(server).info("replication") for server in deployment.servers}
    primaries = [server for server, role in roles.items() if role["role"] == "master"]
    primary = next(server for server in primaries if connect(server).keys("*value:price"))
    replica = next(server for server, role in roles.items() if role.get("master_port") == primary.port)
    names = (f"name-{number}" for number in itertools.count())
    if len(primaries) > 1:
        names = (name for name in names if deployment.owner(f"lock:{name}") is primary)
    return primary, replica, next(names), next(names)


async def cut_off(world, deployment):
    url = deployment.url
    client, caches = world.client(url, ttl=TTL), [cache_of(world, url, size) for size in (0, 10)]
    for cache in caches * 2:
        await cache.get_or_load("price", loader(world, "old"), ttl=600)
    primary, replica, held_name, free_name = shard_with_the_price(deployment)
    lease = await client.lock(held_name).acquire()
    last_true, is_over = {}, False

    async def watch(claim, is_true):
        while not is_over:
            asked = time.monotonic()
            with contextlib.suppress(LockError):
                if await is_true():
                    last_true[claim] = asked
            await world.sleep(0.02)

    async def is_held():
        return lease.held

    async def is_granted():
        async with client.lock(free_name, timeout=1):
            return True

    def is_stale(cache):
        async def read():
            return await cache.get_or_load("price", loader(world, "new"), ttl=600, timeout=1) == "old"

        return read

    claims = {
        "held": is_held,
        "granted": is_granted,
        "Redis": is_stale(caches[0]),
        "local": is_stale(caches[1]),
    }
    watchers = [world.spawn(watch(*each)) for each in claims.items()]
    await world.until(lambda: len(last_true) == len(claims))

    near, far = deployment.sides([primary, replica])
    with network.losing(network.everything([*near, NEAR], [*far, FAR])):
        cut = time.monotonic()
        reachable = next(server for server in deployment.servers if server not in (primary, replica))
        far_url = reachable.url if isinstance(deployment, separable.Cluster) else url
        with Child(world, FAR_SIDE, json.dumps([far_url, FAR.address, held_name])) as other:
            await world.until(lambda: other.poll() is not None, within=45)
            invalidated, taken = map(float, other.line().split())
        await world.sleep(max(0, invalidated + STALE_FOR - time.monotonic()) + 1)
        seen, is_over = dict(last_true), True
    for watcher in watchers:
        await watcher

    assert seen["held"] < taken, f"two holders for {seen['held'] - taken:.1f} s"
    assert seen["granted"] < cut, f"it was granted a lock {seen['granted'] - cut:.1f} s after the cut"
    for tier in ("Redis", "local"):
        stale_for = seen[tier] - invalidated
        assert stale_for < STALE_FOR, f"the {tier} tier served the old value for {stale_for:.1f} s"


async def in_a_namespace(world, kind):
    with DEPLOYMENTS[kind]() as deployment:
        network.connect_from(NEAR.address)
        await cut_off(world, deployment)


@pytest.mark.parametrize("kind", DEPLOYMENTS)
def test_the_cut_off_side_stops_holding_granting_and_serving(world, kind):
    if obstacle := network.obstacle():
        pytest.skip(obstacle)
    alone(in_a_namespace, world, kind, within=90, first="from tests.support import network; network.enter()")
