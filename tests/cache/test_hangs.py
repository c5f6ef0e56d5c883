"""Orderings in which a read could wait for something that will never come."""

import pytest

from redislock import Deadlock
from redislock.cache.downloads import Downloads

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
