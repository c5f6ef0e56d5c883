"""An actor that reads rows through the cache guard, and changes them. A row's value is its version."""

import contextlib
import time

from redislock import LockError
from redislock.cache import AsyncCache, Cache

from ..support.world import drive, real
from .history import CACHE_READ, CACHE_WRITE
from .workload import TTL

ROWS = [f"row-{n}" for n in range(4)]
VALUE_TTLS = (0.02, 60)  # a hot key that expires; and a stale value that would be there to be found


def make_cache(world, client):
    return world.adapt((AsyncCache if world.is_async else Cache)(real(client), local_size=0, lease_ttl=TTL))


class CacheActor:
    def __init__(self, world, cache, database, writer, random):
        self.world, self.cache, self.database = world, cache, database
        self.writer, self.random = writer, random

    async def step(self):
        row, asked = self.random.choice(ROWS), time.monotonic()
        action = self.random.choice([self._write, self._invalidate, *[self._read] * 18])
        with contextlib.suppress(LockError):  # a change that raised promises nothing
            style, state, version = await action(row)
            self.writer.write(row, style, asked, time.monotonic(), state, fence=version)
        await self.world.sleep(0.002)

    def _callback(self, function):
        return function if self.world.is_async else lambda: drive(function())

    async def _dawdle(self):
        await self.world.sleep(self.random.uniform(0, 0.01))

    async def _read(self, row):
        source = "from the cache"

        async def load():
            nonlocal source
            source, version = "loaded", self.database.version(row)
            await self._dawdle()  # so that changes overtake loads
            return version

        ttl = self.random.choice(VALUE_TTLS)
        version = await self.cache.get_or_load(row, self._callback(load), ttl=ttl)
        return CACHE_READ, source, version

    async def _write(self, row):
        async def update():
            await self._dawdle()
            return self.database.update(row)

        return CACHE_WRITE, "through write", await self.cache.write(row, self._callback(update))

    async def _invalidate(self, row):
        version = self.database.update(row)
        await self.cache.invalidate(row)
        return CACHE_WRITE, "then invalidate", version
