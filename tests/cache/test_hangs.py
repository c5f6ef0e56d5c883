"""Orderings in which a read could wait for something that will never come."""

import pytest

from redislock.cache.downloads import Downloads

from ..transport.upsets import SLACK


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
