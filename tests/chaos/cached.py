"""An actor that reads rows through the cache guard, and changes them. A row's value is its version."""

import time

from redislock import LockError
from redislock.cache import AsyncCache, Cache

from ..support.world import drive, real
from .history import CACHE_READ, CACHE_WRITE
from .workload import TTL, reporting_deadlock

HAS_TAGS = hasattr(Cache, "invalidate_tag")  # the release has neither tags nor batches
SHELVES = {f"shelf-{n}": [f"item-{n}a", f"item-{n}b"] for n in range(2)} if HAS_TAGS else {}  # rows by tag
TAGS = {f"row-{n}": [] for n in range(4)} | {row: [tag] for tag, rows in SHELVES.items() for row in rows}
ROWS = list(TAGS)
# Async workers never change these, so only a push can take one out of their local tiers.
REMOTE = {"row-0", "item-0a", "item-0b"}
VALUE_TTLS = (0.02, 60)  # a hot key that expires; and a stale value that would be there to be found
LOCAL = "with a local tier"  # ends the state of such a read


def make_cache(world, client, local_size=0):
    kind = AsyncCache if world.is_async else Cache
    return world.adapt(kind(real(client), local_size=local_size, lease_ttl=TTL))


class CacheActor:
    """Changes go through the cache that has a local tier, which must show them at once."""

    def __init__(self, world, cache, local_cache, database, writer, random):
        self.world, self.cache, self.database = world, cache, database
        self.local_cache = local_cache if HAS_TAGS else cache
        self.writer, self.random = writer, random
        self.own_rows = [row for row in ROWS if not (world.is_async and row in REMOTE)]
        self.actions = [self._write, self._invalidate, *[self._read] * 18]
        if HAS_TAGS:
            self.actions += [self._invalidate_several, *[self._invalidate_tag] * 2, *[self._read_many] * 10]

    async def step(self):
        asked = time.monotonic()
        try:
            with reporting_deadlock():
                style, state, versions = await self.random.choice(self.actions)()
                ended = time.monotonic()
                for row, version in versions.items():
                    self.writer.write(row, style, asked, ended, state, fence=version)
        except LockError:
            pass  # a change that raised promises nothing
        await self.world.sleep(0.002)

    def _callback(self, function):
        return function if self.world.is_async else lambda *args: drive(function(*args))

    async def _dawdle(self):
        await self.world.sleep(self.random.uniform(0, 0.01))

    def _way_to_read(self, rows):
        """The cache, the ttl, whether to name the rows' tags, and all that in words."""
        is_local = HAS_TAGS and self.random.random() < 0.3
        cache, words = (self.local_cache, f" {LOCAL}") if is_local else (self.cache, "")
        if any(TAGS[row] for row in rows) and self.random.random() < 0.3:
            # It stores nothing, since no invalidation of a tag would remove a value that lacks the tag.
            return cache, lambda _version: 0, False, f" without naming the tag{words}"
        return cache, self.random.choice(VALUE_TTLS), True, words

    async def _read(self):
        row, source = self.random.choice(ROWS), "from the cache"

        async def load():
            nonlocal source
            source, version = "loaded", self.database.version(row)
            await self._dawdle()  # so that changes overtake loads
            return version

        cache, ttl, names_tags, words = self._way_to_read([row])
        options = {"tags": TAGS[row]} if names_tags and TAGS[row] else {}
        version = await cache.get_or_load(row, self._callback(load), ttl=ttl, **options)
        return CACHE_READ, source + words, {row: version}

    async def _read_many(self):
        async def load_many(missing):
            versions = {row: self.database.version(row) for row in missing}
            await self._dawdle()
            return versions

        rows = self.random.sample(ROWS, self.random.randint(2, 5))  # batches overlap, in any order
        cache, ttl, names_tags, words = self._way_to_read(rows)
        tags = TAGS.get if names_tags else ()
        versions = await cache.get_many(rows, self._callback(load_many), ttl=ttl, tags=tags)
        assert list(versions) == rows, f"asked for {rows}, and got {versions}"
        return CACHE_READ, f"in a batch{words}", versions

    async def _write(self):
        async def update():
            await self._dawdle()
            return self.database.update(row)

        row = self.random.choice(self.own_rows)
        return CACHE_WRITE, "through write", {row: await self.local_cache.write(row, self._callback(update))}

    def _update(self, rows):
        return {row: self.database.update(row) for row in rows}

    async def _invalidate(self):
        versions = self._update([self.random.choice(self.own_rows)])
        await self.local_cache.invalidate(*versions)
        return CACHE_WRITE, "then invalidate", versions

    async def _invalidate_several(self):
        versions = self._update(self.random.sample(self.own_rows, 3))
        await self.local_cache.invalidate(*versions)
        return CACHE_WRITE, "then invalidate several", versions

    async def _invalidate_tag(self):
        tag = self.random.choice([tag for tag, rows in SHELVES.items() if rows[0] in self.own_rows])
        versions = self._update(SHELVES[tag])
        await self.local_cache.invalidate_tag(tag)
        return CACHE_WRITE, "then invalidate_tag", versions
