"""Every public operation through each interface, in µs. No peers: this shows where our own gaps are."""

import asyncio
import itertools
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import redislock
from redislock.cache import AsyncBloomFilter, AsyncCache, BloomFilter, Cache
from redislock.testing import Server
from tests.support.deployments import Cluster, Replicated
from tests.support.world import Awaited, drive, real

from .cache import PAGE, Product
from .delay import delayed
from .harness import Limits, rate


async def history(client):
    while len(await client.history("noted")) < 100:
        await client.lock("noted").acquire()
        await client.force_release("noted")
    return lambda: client.history("noted")


async def coordination(client):
    await client.lock("{held}:leader").acquire()
    election, limit = real(client).election("{held}:leader"), client.rate_limit("vendor", 1_000_000, per=1)
    crowd, opened, ids = client.latch("crowd", 100_000), client.latch("opened", 1), itertools.count()
    await opened.arrive("web-1")

    async def leader():
        return election.leader() if isinstance(client, Awaited) else await election.leader()

    return {
        "election leader": leader,
        "latch arrive": lambda: crowd.arrive(f"{id(client)}-{next(ids)}"),
        "latch wait, open": opened.wait,
        "rate limit acquire": limit.acquire,
        "rate limit try_acquire": limit.try_acquire,
    }


def caching(cache, names):
    product = PAGE["product:1"]

    def load_many(keys):
        return dict.fromkeys(keys, product)

    def hit(key, **options):
        return lambda: cache.get_or_load(key, lambda: product, ttl=600, type=Product, **options)

    def hits(count):
        return lambda: cache.get_many(names[:count], load_many, ttl=600, type=Product)

    def misses(count):
        def keys():
            """In the same slots each time, and short-lived, or they would slow the row that lists locks."""
            batch = time.monotonic_ns()
            return [f"new:{{{number}}}:{batch}" for number in range(count)]

        return lambda: cache.get_many(keys(), load_many, ttl=0.2, type=Product)

    async def miss():
        await cache.invalidate("missed")
        await cache.get_or_load("missed", lambda: 1, ttl=60)

    return {
        "cache hit": lambda: cache.get_or_load("hit", lambda: 1, ttl=600),
        "cache hit, typed": hit("typed"),
        "cache hit, typed, with a tag": hit("tagged", tags=["shop:3"]),
        "cache invalidate, miss": miss,
        "cache invalidate, 10": lambda: cache.invalidate(*names[-10:]),
        "cache invalidate_tag": lambda: cache.invalidate_tag("shop:4"),
        "cache write": lambda: cache.write("written", lambda: 1),
        **{f"cache get_many, {count} hits": hits(count) for count in (50, 500)},
        **{f"cache get_many, {count} misses": misses(count) for count in (50, 500)},
    }


async def catalogue(client, cache, bloom):
    """By title, a coroutine function that does the operation once."""
    held, names = await client.lock("{held}").acquire(), [f"product:{number}" for number in range(1000)]
    await bloom.build(lambda: names)

    def cycle(make):
        async def run():
            async with make():
                pass

        return run

    async def pass_on():
        await (await client.adopt(await (await client.lock("ticket").acquire()).detach())).release()

    async def force():
        await client.lock("forced").acquire()
        await client.force_release("forced")

    async def listing():
        return [info async for info in client.list("{held}")]

    async def reenter():
        async with client.lock("a"), client.lock("a", reentrant=True):
            pass

    return {
        "with lock": cycle(lambda: client.lock("a")),
        "with lock, options given": cycle(lambda: client.lock("a", ttl=10, timeout=5, label="job")),
        "with lock, and one re-entry": reenter,
        "with lock, takeover": cycle(lambda: client.lock("standby", takeover=1)),
        "with semaphore": cycle(lambda: client.semaphore("a", 3)),
        "with lock_all, 10": cycle(lambda: client.lock_all(names[:10])),
        "with lock_all, 100": cycle(lambda: client.lock_all(names[:100])),
        "try_acquire, busy": client.lock("{held}").try_acquire,
        "extend": lambda: held.extend(30),
        "call": lambda: held.call("INCR", "{held}:count"),
        "acquire, detach, adopt, release": pass_on,
        "inspect": lambda: client.inspect("{held}"),
        "list, one match": listing,
        "acquire, force_release": force,
        "history, about 100 matches": await history(client),
        **await coordination(client),
        **caching(cache, names),
        "filter might_contain": lambda: bloom.might_contain("product:1"),
        "filter add_many, 1,000": lambda: bloom.add_many(names),
    }


async def microseconds(operation):
    await operation()
    samples, end = [], time.perf_counter() + 0.12
    while (start := time.perf_counter()) < end or len(samples) < 5:
        await operation()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6


def measure(url, asynchronous):
    async def run(client, cache, bloom):
        times = {
            title: await microseconds(op) for title, op in (await catalogue(client, cache, bloom)).items()
        }
        await client.force_release("{held}")
        await client.force_release("{held}:leader")
        await client.aclose()
        return times

    kinds = (
        (redislock.AsyncClient, AsyncCache, AsyncBloomFilter)
        if asynchronous
        else (redislock.Client, Cache, BloomFilter)
    )
    client = kinds[0](url)
    parts = client, kinds[1](client), kinds[2](client, "known", capacity=100_000)
    return asyncio.run(run(*parts)) if asynchronous else drive(run(*map(Awaited, parts)))


class Table:
    def run(self):
        with ExitStack() as stack:
            server = stack.enter_context(Server())
            urls = {
                "lone": server.url,
                "replica": stack.enter_context(Replicated()).url,
                "cluster": stack.enter_context(Cluster()).url,
                "+1 ms": stack.enter_context(delayed(server.port)),
            }
            columns = [(measure(url, False), measure(url, True)) for url in urls.values()]
        print(f"\n{'Operations (median µs, sync / async)':<36}" + "".join(f"{title:>19}" for title in urls))
        for title in columns[0][0]:
            print(
                f"  {title:<34}" + "".join(f"{f'{a[title]:,.0f} / {b[title]:,.0f}':>19}" for a, b in columns)
            )
        return []


def front_doors(url):
    redislock.configure(url)
    client, async_client = redislock.Client(url), redislock.AsyncClient(url)

    def block(make):
        with make("product:1"):
            pass

    async def async_block(make):
        async with make("product:1"):
            pass

    async def nothing(number):
        pass

    decorated = redislock.lock("product:{number}")(lambda number: None)
    async_decorated = redislock.lock("product:{number}")(nothing)
    doors = {
        "client.lock()": lambda: block(client.lock),
        "lock()": lambda: block(redislock.lock),
        "@lock": lambda: decorated(1),
    }
    async_doors = {
        "async client.lock()": lambda: async_block(async_client.lock),
        "async lock()": lambda: async_block(redislock.lock),
        "async @lock": lambda: async_decorated(1),
    }
    return [(title, 1e6 / rate(door), None) for title, door in doors.items()] + [
        (title, asyncio.run(microseconds(door)), None) for title, door in async_doors.items()
    ]


def command_line(url):
    def seconds(*arguments, runs=9):
        command, times = [sys.executable, "-m", "redislock", *arguments], []
        for _ in range(runs):
            start = time.perf_counter()
            output = subprocess.run(command, capture_output=True, check=True).stdout
            times.append(time.perf_counter() - start)
        return statistics.median(times), output

    figures = [
        ("--help, ms", seconds("--help")[0] * 1000, 100),
        ("run -- true, ms", seconds("run", "--url", url, "job", "--", "true")[0] * 1000, None),
    ]
    with redislock.Client(url, ttl=3600) as client:
        for batch in range(100):
            client.lock_all(f"product:{batch}:{number}" for number in range(1000)).acquire()
        figures.append(("inspect, ms", seconds("inspect", "--url", url, "product:0:0")[0] * 1000, None))
        for flags in ([], ["--json"]):
            took, output = seconds("list", "--url", url, *flags, runs=3)
            assert output.count(b"product:") == 100_000
            figures.append((" ".join(["list", *flags, "of 100,000 locks, s"]), took, 5))
    return figures


@contextmanager
def rows():
    with Server() as server:
        yield [Table(), Limits("One cycle through each interface (µs)", lambda: front_doors(server.url))]


@contextmanager
def cli_rows():
    with Server() as server:
        yield [Limits("Command line", lambda: command_line(server.url))]
