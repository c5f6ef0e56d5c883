"""Ten minutes of mixed load in one process, with a fault every two seconds. Nothing may creep up."""

import asyncio
import collections
import contextlib
import gc
import logging
import random
import statistics
import threading
import time
from contextlib import contextmanager

import psutil
import redis

import redislock
from redislock.cache import AsyncCache, Cache
from redislock.testing import Server
from tests.support.proxy import Proxy
from tests.support.world import Awaited, drive

from .harness import Limits
from .scale import in_fresh_process, resident_memory

SECONDS = 600


async def work(client, cache, seed, end, done):
    chance = random.Random(seed)
    while time.monotonic() < end:
        name, options = f"hot:{chance.randrange(20)}", {"ttl": chance.choice([1, 30]), "timeout": 1}
        lock = chance.choice(
            [
                client.lock(name, on_lost=id, **options),
                client.lock(name, shared=True, **options),
                client.lock(f"once:{chance.random()}", renew=False, **options),
                client.semaphore(f"pool:{name}", 3, **options),
                client.lock_all([name, f"hot:{chance.randrange(20)}"], **options),
            ]
        )
        with contextlib.suppress(redislock.LockError):
            async with lock:
                await cache.get_or_load(f"row:{chance.randrange(500)}", time.time, ttl=2, refresh_early=0.5)
            if chance.random() < 0.05:
                await cache.invalidate(f"row:{chance.randrange(500)}")
            done[0] += 1


async def impatient(client, cache, seed, end, done):
    """As `work`, but cancelled again and again."""
    chance = random.Random(seed)
    while time.monotonic() < end:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(work(client, cache, chance.random(), end, done), chance.random() / 5)


async def disturb(server, proxy, end, samples):
    chance, control = random.Random(0), redis.Redis.from_url(server.url)

    def restart():
        server.kill()
        server.start()

    while time.monotonic() < end - 2:
        chance.choice([proxy.cut, proxy.hold, proxy.go_down, restart, control.script_flush])()
        await asyncio.sleep(0.5)
        proxy.resume()
        await asyncio.sleep(1.5)
        gc.collect()
        threads = sum(thread.name.startswith("redislock") for thread in threading.enumerate())
        samples.append(
            (threads, len(asyncio.all_tasks()), psutil.Process().num_fds(), resident_memory() / 1e6)
        )


async def mixed_load(server, proxy):
    end, done, samples = time.monotonic() + SECONDS, [0], []
    blocking, client = redislock.Client(proxy.url), redislock.AsyncClient(proxy.url)
    for_threads, cache = (
        (Awaited(blocking), Awaited(Cache(blocking, local_size=100))),
        AsyncCache(client, local_size=100),
    )
    await asyncio.gather(
        disturb(server, proxy, end, samples),
        *(asyncio.to_thread(drive, work(*for_threads, seed, end, done)) for seed in range(4)),
        *(impatient(client, cache, seed, end, done) for seed in range(16)),
    )
    fifth = len(samples) // 5
    early, late = (
        map(statistics.median, zip(*part, strict=True))
        for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    kinds = {"threads": 2, "tasks": 2, "descriptors": 4, "MB": 5}
    left = sum(each.stats()[state] for each in (blocking, client) for state in ("held", "waiting"))
    return [
        ("cycles", done[0], None),
        ("faults", len(samples), None),
        *(
            (f"growth in {kind}, from {a:,.0f}", b - a, most)
            for (kind, most), a, b in zip(kinds.items(), early, late, strict=True)
        ),
        ("holds left at the end", left, 0),
    ]


def soak(_url):
    logging.disable(logging.WARNING)
    with Server() as server, contextlib.closing(Proxy(server.port)) as proxy:
        proxy.requests = collections.deque(maxlen=0)  # its record would be counted as our memory
        return asyncio.run(mixed_load(server, proxy))


@contextmanager
def rows():
    yield [Limits("Mixed load with faults: the last fifth against the second", in_fresh_process(soak))]
