"""The cache guard beside dogpile.cache and cashews, each with its Redis back end and its lock."""

import asyncio
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import cashews
import redis
from dogpile.cache import make_region

import redislock
from redislock.cache import AsyncCache, Cache
from redislock.testing import Server

from .harness import SLICE, Limits, Row, rate
from .workloads import workers

PRODUCT = {"id": 10001, "name": "Kettle", "price": 29.5, "tags": ["kitchen", "steel"], "stock": 100}
# Through JSON so that, like rows from a database, they share no objects for pickle to store once.
CATALOGUE = [json.loads(json.dumps({**PRODUCT, "id": n, "name": f"Kettle {n}"})) for n in range(1000)]


@dataclass
class Product:
    id: int
    name: str
    price: Decimal
    tags: list[str]
    updated: datetime


PAGE = {
    f"product:{n}": Product(n, f"Kettle {n}", Decimal("29.50"), ["kitchen", "steel"], datetime.now(UTC))
    for n in range(50)
}


def ours(url, **settings):
    cache = Cache(redislock.Client(url), **settings)
    return lambda key, load: cache.get_or_load(key, load, ttl=600)


def region(url):
    arguments = {"url": url, "distributed_lock": True, "thread_local_lock": False, "lock_timeout": 30}
    return make_region().configure("dogpile.cache.redis", expiration_time=600, arguments=arguments)


def dogpile(url):
    return region(url).get_or_create


def checked(read, expected):
    """The rate of `read`, once a miss and a hit have both given what was expected."""
    if not read() == read() == expected:
        raise SystemExit(f"a cache gave {read()!r}")
    return lambda: rate(read)


def typed_rows(url, peer):
    """dogpile.cache pickles its values. It has no tags, so ours with a tag stand beside its plain reads."""
    cache, theirs, keys, product = Cache(redislock.Client(url)), region(url), list(PAGE), PAGE["product:1"]

    def one(key, **options):
        return checked(
            lambda: cache.get_or_load(key, lambda: product, ttl=600, type=Product, **options), product
        )

    def many(prefix, **options):
        page = {prefix + key: value for key, value in PAGE.items()}
        return checked(lambda: cache.get_many(page, lambda _: page, ttl=600, type=Product, **options), page)

    their_one = checked(lambda: theirs.get_or_create("typed", lambda: product), product)
    their_many = checked(
        lambda: theirs.get_or_create_multi(keys, lambda *missing: [PAGE[key] for key in missing]),
        [*PAGE.values()],
    )
    tags = ["shop:3"]
    return [
        Row("Typed hits, 1 thread", "hits/s", {"redislock": one("typed"), peer: their_one}, {peer: 1.3}),
        Row(
            "Typed hits with a tag, 1 thread",
            "hits/s",
            {"redislock": one("tagged", tags=tags), peer: their_one},
        ),
        Row("get_many, 50 dataclasses", "pages/s", {"redislock": many(""), peer: their_many}, {peer: 3}),
        Row(
            "get_many, 50 dataclasses with a tag",
            "pages/s",
            {"redislock": many("tagged:", tags=tags), peer: their_many},
        ),
    ]


def hits(get, key, value):
    def hit():
        get(key, lambda: value)

    return lambda: rate(hit)


def async_hits(runner, get):
    async def work(number, end):
        for count in itertools.count():
            if time.perf_counter() > end:
                return count
            assert await get(number) == PRODUCT
        return None

    async def run():
        start = time.perf_counter()
        done = await asyncio.gather(*(work(number, start + SLICE) for number in range(64)))
        return sum(done) / (time.perf_counter() - start)

    return lambda: runner.run(run())


def _ask(connect, url, pipe):
    get = connect(url)

    def load():
        time.sleep(0.25)
        loads.append(time.monotonic())
        return PRODUCT

    def ask(key):
        together.wait()
        get(key, load)
        return time.monotonic()

    with ThreadPoolExecutor(16) as threads:
        while key := pipe.recv():
            loads, together = [], threading.Barrier(16)
            served = max(threads.map(ask, [key] * 16))
            pipe.send((loads, served))


@contextmanager
def stampede(connect, url):
    """Yields a function: the ms from the end of a load until the last of 64 callers in 4 processes has it."""
    keys = itertools.count()

    def run():
        loads, served = zip(*ask(f"hot:{next(keys)}"), strict=True)
        (loaded,) = itertools.chain(*loads)  # exactly one load
        return (max(served) - loaded) * 1000

    with workers(4, _ask, connect, url) as ask:
        yield run


@contextmanager
def rows():
    with Server() as server, asyncio.Runner() as runner:
        url, peer = server.url, "dogpile.cache"
        bare, mine, theirs = redis.Redis.from_url(url), ours(url), dogpile(url)
        bare.set("bare", repr(PRODUCT))
        other = cashews.Cache()
        other.setup(url, max_connections=100)

        async def product(number):
            return PRODUCT

        async_mine = AsyncCache(redislock.AsyncClient(url)).cached("p:{number}", ttl=600)(product)
        async_theirs = other(ttl=600, key="cashews:{number}", lock=True)(product)
        async_unlocked = other(ttl=600, key="unlocked:{number}")(product)
        with stampede(ours, url) as my_rush, stampede(dogpile, url) as their_rush:
            yield [
                Row(
                    "Cache hits, 1 thread",
                    "hits/s",
                    {
                        "redislock": hits(mine, "small", PRODUCT),
                        peer: hits(theirs, "small", PRODUCT),
                        "a bare redis-py GET": lambda: rate(lambda: bare.get("bare")),
                    },
                    {peer: 1.3},
                ),
                *typed_rows(url, peer),
                Row(
                    "Cache hits on 85 KB, 1 thread",
                    "hits/s",
                    {"redislock": hits(mine, "large", CATALOGUE), peer: hits(theirs, "large", CATALOGUE)},
                ),
                Row(
                    "Cache hits, 64 tasks",
                    "hits/s",
                    {
                        "redislock": async_hits(runner, async_mine),
                        "cashews": async_hits(runner, async_unlocked),
                        "cashews, lock=True": async_hits(runner, async_theirs),
                    },
                    {"cashews": 4},
                ),
                Row(
                    "Local hits, 1 thread",
                    "hits/s",
                    {
                        "redislock": hits(ours(url, local_size=1000), "small", PRODUCT),
                        peer: hits(theirs, "small", PRODUCT),
                    },
                    {peer: 20},
                ),
                Row(
                    "64 callers wait for one load",
                    "ms from the load to the last",
                    {"redislock": my_rush, peer: their_rush},
                    lower_is_better=True,
                    rounds=5,
                ),
                Limits("The same, worst of 20", lambda: [("ms", max(my_rush() for _ in range(20)), 30)]),
            ]
