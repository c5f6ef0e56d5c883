"""Orderings in which a read could wait for something that will never come."""

import pytest

from redislock import Deadlock
from redislock.cache.downloads import Downloads

from ..support.deployments import Cluster, connect
from ..transport.upsets import SLACK, timed


async def test_a_signal_as_a_read_ends_does_not_hold_up_the_next(world, caches, cache, monkeypatch):
    class SoftTimeLimit(Exception):
        pass

    def interrupted(*_arguments):
        monkeypatch.undo()
        raise SoftTimeLimit

    row = caches.row()
    await cache.get_or_load("k", row.load, ttl=60)
    monkeypatch.setattr(Downloads, "end", interrupted)
    with pytest.raises(SoftTimeLimit):
        await cache.get_or_load("k", row.load, ttl=60)
    await world.until(world.spawn(cache.get_or_load("k", row.load, ttl=60)).done, 1 + SLACK)


async def test_a_value_that_is_due_and_does_not_decode_is_loaded_once_and_stored(world, caches, cache):
    await cache.get_or_load("k", caches.row("text").load, ttl=10)
    loads = []

    async def load():
        loads.append(True)
        await world.sleep(0.1)
        return 1

    options = {"ttl": 600, "type": int, "refresh_early": 60}
    value, took = await timed(cache.get_or_load("k", caches.function(load), **options))
    assert value == 1 and took < 1 + SLACK
    assert await cache.get_or_load("k", caches.function(load), **options) == 1 and len(loads) == 1


async def test_a_cycle_of_loaders_raises_while_redis_is_down_too(world, caches, proxy):
    cache, loading = caches(proxy.url), set()
    await cache.get_or_load("warm-up", caches.row().load, ttl=60)
    proxy.go_down()

    async def read(key, other):
        async def load():
            loading.add(key)
            await world.until(lambda: len(loading) == 2)
            return await read(other, key)

        return await cache.get_or_load(key, caches.function(load), ttl=60)

    readers = [world.spawn(read(*keys)) for keys in ("ab", "ba")]
    await world.until(lambda: all(each.done() for each in readers), 3 + SLACK)
    for reader in readers:
        with pytest.raises(Deadlock):
            await reader


async def test_a_batch_keeps_no_claim_while_it_waits_for_its_turn_to_load(world, caches):
    """One shard is down. The load that has the only turn needs a key of the batch, on a shard that is up."""
    with Cluster(node_timeout_ms=60000) as cluster:
        cache, keys = caches(cluster.url, max_loads=1), [f"k{n}" for n in range(30)]
        down = [key for key in keys if cluster.owner(f"cache:{key}") is cluster.servers[2]]
        up, row, began = next(key for key in keys if key not in down), caches.row(), []
        await cache.get_or_load("warm-up", row.load, ttl=60)
        cluster.servers[2].kill()

        async def load():
            began.append(True)
            await world.until(lambda: any(connect(each).keys("*}fence") for each in cluster.servers[:2]))
            return await cache.get_or_load(up, row.load, ttl=60)

        async def load_many(missing):
            return dict.fromkeys(missing, "old")

        for each in cluster.servers[:2]:
            connect(each).flushall()
        single = world.spawn(cache.get_or_load(down[0], caches.function(load), ttl=60))
        await world.until(lambda: began)
        batch = world.spawn(cache.get_many([up, down[1]], caches.function(load_many), ttl=60))
        await world.until(lambda: single.done() and batch.done(), 3 + SLACK)
        assert await single == "old" and await batch == {up: "old", down[1]: "old"}
