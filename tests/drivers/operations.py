"""Every public operation, as a function of a name that has not been used before.

They are written once for each interface, because an adapter would stand between `with` and `__exit__`.
A lease that the library has returned is the program's to release, so it goes straight into `self.owned`.
"""

import asyncio
import contextlib
import time

import redislock
from redislock import LockLost, LockTimeout
from redislock.cache import AsyncBloomFilter, AsyncCache, BloomFilter, Cache

TTL = 1.5
KEYS = [f"key:{number}" for number in range(300)]  # more than one batch
LARGE = "x" * 40_000  # so that its download is shared

BLOCKS = ["block", "decorator", "top_level", "reentrant", "contended", "time_out"]
SHARED = ["unconfirmed", "lock_all", "semaphore", "reader"]
LEASES = ["with_lease", "acquire", "try_acquire", "extend", "call", "hand_on"]
ADMIN = ["inspect", "list", "locked", "force_release"]
CACHE = ["miss", "hit", "cached", "write", "invalidate", "warm", "add_many", "build"]
BATCHES = ["get_many", "tagged", "large", "invalidate_tag"]
FLEET = ["takeover", "contended_takeover", "elect", "watch", "wait_lost", "latch", "rate_limit", "history"]
GROUPS = {
    "blocks": BLOCKS + SHARED,
    "leases": LEASES + ADMIN,
    "cache": CACHE + BATCHES,
    "fleet": FLEET,
    "quorum": ["block", "decorator", "reentrant", "time_out", "with_lease", "acquire", "extend", "locked"],
}


class Operations:
    def __init__(self, client):
        self.client, self.owned, self.contested = client, None, None
        self.decorator = client.lock("{name}")(lambda name: None)

    def start_cache(self):
        self.cache = Cache(self.client, lease_ttl=TTL, local_size=100)
        self.plain_cache = Cache(self.client, lease_ttl=TTL)
        self.cached = self.cache.cached("{name}", ttl=60)(lambda name: 1)
        self.filter = BloomFilter(self.client, "known", capacity=10_000)
        self.filter.build(list)

    def release_what_is_owned(self):
        if self.owned:
            with contextlib.suppress(LockLost):
                self.owned.release()

    def block(self, name, **options):
        with self.client.lock(name, **options):
            pass

    def top_level(self, name):
        with redislock.lock(name):
            pass

    def reentrant(self, name):
        lock = self.client.lock(name, reentrant=True)
        with lock, lock:
            pass

    def contended(self, name, **options):
        self.contested = name
        for _ in range(4):
            with self.client.lock(name, **options):
                time.sleep(0.001)

    def unconfirmed(self, name):
        self.block(name, confirm_release=False)
        self.block(name, confirm_release=False, timeout=5)

    def time_out(self, name):
        with contextlib.suppress(LockTimeout):
            self.block("bystander", timeout=0.003)

    def lock_all(self, name):
        with self.client.lock_all([name, f"{name}:2", f"{name}:3"]):
            pass

    def semaphore(self, name):
        with self.client.semaphore(name, 2):
            pass

    def reader(self, name):
        self.block(name, shared=True)

    def with_lease(self, name):
        self.owned = self.client.lock(name).acquire()
        with self.owned:
            self.owned = None

    def acquire(self, name):
        lock = self.client.lock(name)
        self.owned = lock.acquire()
        lock.release()

    def try_acquire(self, name):
        self.owned = self.client.lock(name).try_acquire()
        self.owned.release()

    def extend(self, name):
        with self.client.lock(name) as lease:
            lease.extend(TTL)

    def call(self, name):
        with self.client.lock(name) as lease:
            lease.call("INCRBY", "calls", 1)

    def hand_on(self, name):
        self.owned = self.client.lock(name).acquire()
        self.owned = self.client.adopt(self.owned.detach(TTL))
        self.owned.release()

    def inspect(self, name):
        assert self.client.inspect("bystander").holders

    def list(self, name):
        assert [info.name for info in self.client.list("bystander")] == ["bystander"]

    def locked(self, name):
        assert self.client.lock("bystander").locked()

    def force_release(self, name):
        self.owned = self.client.lock(name).acquire()
        assert self.client.force_release(name)
        self.release_what_is_owned()

    def miss(self, name, **options):
        assert self.cache.get_or_load(name, lambda: 1, ttl=60, **options) == 1

    def hit(self, name):
        self.miss("hot")

    def write(self, name):
        self.cache.write(name, lambda: 1, ttl=60)

    def invalidate(self, name):
        self.cache.invalidate(name)

    def warm(self, name):
        self.cache.warm([name, f"{name}:2"], lambda keys: dict.fromkeys(keys, 1), ttl=60)

    def add_many(self, name):
        self.filter.add_many(KEYS)
        assert self.filter.might_contain(KEYS[0])

    def build(self, name):
        BloomFilter(self.client, "rebuilt", capacity=1000).build(lambda: KEYS[:10])

    def get_many(self, name):
        keys = [name, f"{name}:2", "hot"]
        assert len(self.cache.get_many(keys, lambda keys: dict.fromkeys(keys, 1), ttl=60, tags=["tag"])) == 3

    def tagged(self, name):
        for _ in range(2):
            self.miss(name, tags=["tag", name])

    def large(self, name):
        assert self.plain_cache.get_or_load("large", lambda: LARGE, ttl=60) == LARGE

    def invalidate_tag(self, name):
        self.cache.invalidate_tag("tag", name)

    def takeover(self, name):
        self.block(name, takeover=1)

    def contended_takeover(self, name):
        self.contended(name, takeover=1)

    def elect(self, name):
        assert self.client.election(name).run(lambda lease: 1) == 1

    def watch(self, name):
        with contextlib.closing(self.client.election("bystander").watch()) as leaders:
            assert next(leaders)

    def wait_lost(self, name):
        with self.client.lock(name) as lease:
            assert not lease.wait_lost(0.001)

    def latch(self, name):
        latch = self.client.latch(name, 2)
        latch.arrive("first")
        with contextlib.suppress(LockTimeout):
            latch.wait(0.003)
        latch.arrive("second")
        latch.wait()

    def rate_limit(self, name):
        for _ in range(2):
            self.client.rate_limit(name, 1, per=0.003).acquire()

    def history(self, name):
        assert self.client.history(name) == []


async def one(*_arguments):
    return 1


class AsyncOperations:
    def __init__(self, client):
        async def function(name):
            return 1

        self.client, self.owned, self.contested, self.function = client, None, None, function
        self.decorator = client.lock("{name}")(function)

    async def start_cache(self):
        self.cache = AsyncCache(self.client, lease_ttl=TTL, local_size=100)
        self.plain_cache = AsyncCache(self.client, lease_ttl=TTL)
        self.cached = self.cache.cached("{name}", ttl=60)(self.function)
        self.filter = AsyncBloomFilter(self.client, "known", capacity=10_000)
        await self.filter.build(list)

    async def release_what_is_owned(self):
        if self.owned:
            with contextlib.suppress(LockLost):
                await self.owned.release()

    async def block(self, name, **options):
        async with self.client.lock(name, **options):
            pass

    async def top_level(self, name):
        async with redislock.lock(name):
            pass

    async def reentrant(self, name):
        lock = self.client.lock(name, reentrant=True)
        async with lock, lock:
            pass

    async def contended(self, name, **options):
        self.contested = name
        for _ in range(4):
            async with self.client.lock(name, **options):
                await asyncio.sleep(0.001)

    async def unconfirmed(self, name):
        await self.block(name, confirm_release=False)
        await self.block(name, confirm_release=False, timeout=5)

    async def time_out(self, name):
        with contextlib.suppress(LockTimeout):
            await self.block("bystander", timeout=0.003)

    async def lock_all(self, name):
        async with self.client.lock_all([name, f"{name}:2", f"{name}:3"]):
            pass

    async def semaphore(self, name):
        async with self.client.semaphore(name, 2):
            pass

    async def reader(self, name):
        await self.block(name, shared=True)

    async def with_lease(self, name):
        self.owned = await self.client.lock(name).acquire()
        async with self.owned:
            self.owned = None

    async def acquire(self, name):
        lock = self.client.lock(name)
        self.owned = await lock.acquire()
        await lock.release()

    async def try_acquire(self, name):
        self.owned = await self.client.lock(name).try_acquire()
        await self.owned.release()

    async def extend(self, name):
        async with self.client.lock(name) as lease:
            await lease.extend(TTL)

    async def call(self, name):
        async with self.client.lock(name) as lease:
            await lease.call("INCRBY", "calls", 1)

    async def hand_on(self, name):
        self.owned = await self.client.lock(name).acquire()
        self.owned = await self.client.adopt(await self.owned.detach(TTL))
        await self.owned.release()

    async def inspect(self, name):
        assert (await self.client.inspect("bystander")).holders

    async def list(self, name):
        assert [info.name async for info in self.client.list("bystander")] == ["bystander"]

    async def locked(self, name):
        assert await self.client.lock("bystander").locked()

    async def force_release(self, name):
        self.owned = await self.client.lock(name).acquire()
        assert await self.client.force_release(name)
        await self.release_what_is_owned()

    async def miss(self, name, **options):
        assert await self.cache.get_or_load(name, one, ttl=60, **options) == 1

    async def hit(self, name):
        await self.miss("hot")

    async def write(self, name):
        await self.cache.write(name, one, ttl=60)

    async def invalidate(self, name):
        await self.cache.invalidate(name)

    async def warm(self, name):
        async def load_many(keys):
            return dict.fromkeys(keys, 1)

        await self.cache.warm([name, f"{name}:2"], load_many, ttl=60)

    async def add_many(self, name):
        await self.filter.add_many(KEYS)
        assert await self.filter.might_contain(KEYS[0])

    async def build(self, name):
        await AsyncBloomFilter(self.client, "rebuilt", capacity=1000).build(lambda: KEYS[:10])

    async def get_many(self, name):
        async def load_many(keys):
            return dict.fromkeys(keys, 1)

        assert (
            len(await self.cache.get_many([name, f"{name}:2", "hot"], load_many, ttl=60, tags=["tag"])) == 3
        )

    async def tagged(self, name):
        for _ in range(2):
            await self.miss(name, tags=["tag", name])

    async def large(self, name):
        async def load():
            return LARGE

        assert await self.plain_cache.get_or_load("large", load, ttl=60) == LARGE

    async def invalidate_tag(self, name):
        await self.cache.invalidate_tag("tag", name)

    async def takeover(self, name):
        await self.block(name, takeover=1)

    async def contended_takeover(self, name):
        await self.contended(name, takeover=1)

    async def elect(self, name):
        assert await self.client.election(name).run(one) == 1

    async def watch(self, name):
        async with contextlib.aclosing(self.client.election("bystander").watch()) as leaders:
            assert await anext(leaders)

    async def wait_lost(self, name):
        async with self.client.lock(name) as lease:
            assert not await lease.wait_lost(0.001)

    async def latch(self, name):
        latch = self.client.latch(name, 2)
        await latch.arrive("first")
        with contextlib.suppress(LockTimeout):
            await latch.wait(0.003)
        await latch.arrive("second")
        await latch.wait()

    async def rate_limit(self, name):
        for _ in range(2):
            await self.client.rate_limit(name, 1, per=0.003).acquire()

    async def history(self, name):
        assert await self.client.history(name) == []
