"""The parts of the API that `World` does not make, for either world."""

import redislock
from redislock.cache import AsyncBloomFilter, AsyncCache, BloomFilter, Cache

from .world import Awaited, drive, real


def cache_of(world, client, **settings):
    return world.adapt((AsyncCache if world.is_async else Cache)(real(client), **settings))


def filter_of(world, client, name="known", capacity=1000):
    kind = AsyncBloomFilter if world.is_async else BloomFilter
    return world.adapt(kind(real(client), name, capacity=capacity))


def returning(world, value):
    """A loader or a writer."""

    async def load(*_keys):
        return value

    return load if world.is_async else lambda *keys: drive(load(*keys))


async def outcome(world, value):
    """The result of calling a decorated function."""
    return await value if world.is_async else value


class TopLevel:
    """`redislock.lock()` in the shape of a client. It uses whichever server is configured."""

    def __init__(self, world):
        self.world = world

    def lock(self, name, **options):
        lock = redislock.lock(name, **options)
        return _AsyncNames(lock) if self.world.is_async else Awaited(lock)


class _AsyncNames(Awaited):
    def __getattr__(self, name):
        return getattr(self.real, f"a{name}")

    async def __aenter__(self):
        return await self.real.__aenter__()

    async def __aexit__(self, *exception):
        return await self.real.__aexit__(*exception)
