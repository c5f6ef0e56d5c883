"""A process that uses redislock as a test tells it to. Either version runs it, so it uses documented names.

It reads pickled `(id, method, args, options)` from stdin, runs each on `User` without waiting for the last,
and writes `(id, error, result)` to stdout. Only built-in types cross, since the versions' classes differ.
"""

import asyncio
import dataclasses
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import redislock
from redislock.cache import AsyncBloomFilter, AsyncCache, BloomFilter, Cache

ASYNC = sys.argv[1] == "async"
# No renewal, heartbeat or expiry falls within a test, so only a push can wake a waiter.
TTL = 300


@dataclasses.dataclass
class Product:
    name: str
    price: Decimal


async def call(method, *args, **options):
    return await (method(*args, **options) if ASYNC else asyncio.to_thread(method, *args, **options))


def callback(function):
    """A blocking function, as a loader or writer for this process's interface."""
    return (lambda: asyncio.to_thread(function)) if ASYNC else function


class User:
    async def imported(self):
        return redislock.__file__

    async def connect(self, url):
        self.client = (redislock.AsyncClient if ASYNC else redislock.Client)(url, ttl=TTL)
        kind = AsyncCache if ASYNC else Cache
        self.cache = kind(self.client, lease_ttl=TTL)
        self.local_cache = kind(self.client, lease_ttl=TTL, local_size=100)
        self.leases, self.queried, self.unpaused = {}, [], threading.Event()

    async def disconnect(self):
        await self.resume()
        await call(self.client.aclose if ASYNC else self.client.close)

    # Locks. A test names a lease by its fence.

    def _lock(self, name, limit=None, **options):
        return self.client.semaphore(name, limit, **options) if limit else self.client.lock(name, **options)

    def _keep(self, lease):
        if lease is None:
            return None
        self.leases[lease.fence] = lease
        return lease.fence

    async def acquire(self, name, **options):
        return self._keep(await call(self._lock(name, **options).acquire))

    async def try_acquire(self, name, **options):
        return self._keep(await call(self._lock(name, **options).try_acquire))

    async def take_turns(self, name, count, **options):
        """Holds the lock briefly, `count` times. Gives `(start, end, fence)` of each, on the host's clock."""
        lock, turns = self._lock(name, **options), []

        def work(lease):
            start = time.monotonic()
            time.sleep(0.002)  # the work, which a second holder would overlap
            turns.append((start, time.monotonic(), lease.fence))

        def take_turn():
            with lock as lease:
                work(lease)

        async def take_turn_async():
            async with lock as lease:
                await asyncio.to_thread(work, lease)

        for _ in range(count):
            await call(take_turn_async if ASYNC else take_turn)
        return turns

    async def acquire_here(self, name, **options):
        """Calls from this file, where `call` would give a sync lock a thread pool's frames."""
        lock = self._lock(name, **options)
        return self._keep(await lock.acquire() if ASYNC else await call(lambda: lock.acquire()))

    async def release(self, fence):
        await call(self.leases[fence].release)

    async def token(self, fence):
        return self.leases[fence].token

    async def lost(self, fence):
        return self.leases[fence].lost

    async def detach(self, fence):
        return await call(self.leases[fence].detach)

    async def adopt(self, ticket):
        return self._keep(await call(self.client.adopt, ticket))

    async def inspect(self, name):
        info = await call(self.client.inspect, name)
        return info and dataclasses.asdict(info)

    async def force_release(self, name, token=None):
        return await call(self.client.force_release, name, token)

    # The cache

    def _query(self, key, value, pause, fail=False):
        """Stands for the database. With `pause`, it does not answer until `resume`."""
        queried, unpaused = self.queried, self.unpaused

        def query():
            queried.append(key)
            if pause:
                unpaused.wait()
            if fail:
                raise ZeroDivisionError
            return value

        return callback(query)

    async def queries(self):
        """The keys whose loader or writer has been called in this process."""
        return self.queried

    async def resume(self):
        self.unpaused.set()

    async def get(self, key, value, *, pause=False, fail=False, local=False, bloom=None, **options):
        """Reads a key. On a miss it loads `value`."""
        cache = self.local_cache if local else self.cache
        if bloom:
            options["bloom"] = self._filter(bloom)
        return await call(cache.get_or_load, key, self._query(key, value, pause, fail), ttl=TTL, **options)

    async def write(self, key, value, *, pause=False, **options):
        return await call(self.cache.write, key, self._query(key, value, pause), **options)

    async def invalidate(self, key):
        await call(self.cache.invalidate, key)

    # What only the new version has

    async def get_product(self, key, name, price, **options):
        return repr(await self.get(key, Product(name, Decimal(price)), type=Product, **options))

    async def get_annotated(self, key, value):
        def numbers() -> dict[str, list[int]]:
            return value

        async def numbers_async() -> dict[str, list[int]]:
            return value

        return await call(self.cache.cached(key, ttl=TTL)(numbers_async if ASYNC else numbers))

    async def get_many(self, keys, value, *, pause=False):
        def load_many(missing):
            return self._query(missing, dict.fromkeys(missing, value), pause)()

        return await call(self.cache.get_many, keys, load_many, ttl=TTL)

    async def invalidate_tag(self, tag):
        await call(self.cache.invalidate_tag, tag)

    # Bloom filters

    def _filter(self, name, **options):
        kind = AsyncBloomFilter if ASYNC else BloomFilter
        return kind(self.client, name, capacity=1000, error_rate=1e-6, **options)

    async def build(self, name, keys, **options):
        await call(self._filter(name, **options).build, callback(lambda: keys))

    async def add(self, name, keys):
        await call(self._filter(name).add_many, keys)

    async def remove(self, name, key):
        await call(self._filter(name, removable=True).remove, key)

    async def known(self, name, keys):
        bloom = self._filter(name)
        return [key for key in keys if await call(bloom.might_contain, key)]


async def answer(user, number, method, args, options):
    try:
        reply = number, None, await getattr(user, method)(*args, **options)
    except Exception as error:
        reply = number, f"{type(error).__name__}: {error}", None
    sys.stdout.buffer.write(pickle.dumps(reply))
    sys.stdout.buffer.flush()


async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))  # each sync waiter takes a thread
    user = User()
    async with asyncio.TaskGroup() as tasks:
        while await asyncio.to_thread(sys.stdin.buffer.peek):
            tasks.create_task(answer(user, *pickle.load(sys.stdin.buffer)))


if __name__ == "__main__":
    asyncio.run(main())
