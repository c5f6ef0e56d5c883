"""Orderings in which a read could wait for something that will never come."""

import pytest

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
