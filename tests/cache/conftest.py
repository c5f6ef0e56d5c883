import pytest

from redislock import cache as guard

from ..support.world import drive, real


class Caches:
    """Makes caches, filters and loaders for either world."""

    def __init__(self, world):
        self.world = world

    def __call__(self, source=None, **settings):
        kind = guard.AsyncCache if self.world.is_async else guard.Cache
        return self.world.adapt(kind(real(self.world.client(source)), **settings))

    def bloom(self, source=None, **settings):
        kind = guard.AsyncBloomFilter if self.world.is_async else guard.BloomFilter
        return self.world.adapt(kind(real(self.world.client(source)), "products", **settings))

    def function(self, body):
        """An `async def` as this world's kind of function."""
        return body if self.world.is_async else lambda *args: drive(body(*args))

    def row(self, value="old", held=False):
        return Row(self, value, held)


class Row:
    """A database row. `load` reads it at once, but returns only while `held` is false."""

    def __init__(self, caches, value, held):
        self.value, self.held, self.loads = value, held, 0

        async def load():
            value, self.loads = self.value, self.loads + 1
            await caches.world.until(lambda: not self.held, 60)
            if isinstance(value, Exception):
                raise value
            return value

        self.load = caches.function(load)


@pytest.fixture
def caches(world):
    return Caches(world)


@pytest.fixture
def cache(caches):
    return caches()


def value_key(db):
    (key,) = db.keys("*value:*")
    return key


def waiting_processes(db):
    return sum(db.zcard(key) for key in db.keys("*load-queue:*"))
