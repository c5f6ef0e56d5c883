"""Input far past the limits is refused before it costs much time or memory, with a short message."""

import inspect
import itertools
import resource
import sys
import tracemalloc
from pathlib import Path

import pytest

import redislock
from redislock.jobs import AsyncQueue, Queue

from ..support.alone import alone
from ..support.jobs import twin
from ..support.twins import cache_of, filter_of, real, returning

HUGE = "x" * 2_000_000
LONGEST_MESSAGE = 400


def endless(names):
    yield from itertools.islice(names, 200_000)
    pytest.fail("it would have gone on for ever")


@pytest.mark.parametrize("distinct", [True, False])
async def test_lock_all_stops_reading_an_endless_iterator(client, distinct):
    with pytest.raises(ValueError, match=r"1,?000"):
        client.lock_all(endless(map(str, itertools.count()) if distinct else itertools.repeat("a")))


async def test_lock_all_does_no_work_for_a_million_names(client):
    names = list(map(str, range(1_000_000)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"1,?000"):
            client.lock_all(names)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000


async def test_lock_all_counts_a_repeated_name_once(client):
    assert client.lock_all([str(number) for number in range(1000)] * 2).name == "0"


async def test_every_refusal_is_short(world, client):
    cache, known, load = cache_of(world, client), filter_of(world, client), returning(world, 1)
    lease = await client.lock("held").acquire()
    attempts = {
        "name": lambda: client.lock(HUGE),
        "name as bytes": lambda: client.lock(HUGE.encode()),
        "name as a list": lambda: client.lock([HUGE]),
        "top-level name": lambda: redislock.lock(HUGE),
        "prefix": lambda: world.client(prefix=HUGE),
        "label": lambda: client.lock("a", label=HUGE),
        "ttl": lambda: client.lock("a", ttl=HUGE),
        "ttl as a number": lambda: client.lock("a", ttl=10**1000),
        "timeout": lambda: client.lock("a").acquire(HUGE),
        "on_lost": lambda: client.lock("a", on_lost=HUGE),
        "limit": lambda: client.semaphore("a", 10**1000),
        "one name for lock_all": lambda: client.lock_all(HUGE),
        "a name in lock_all": lambda: client.lock_all(["a", HUGE]),
        "template value": lambda: redislock.lock("{value}")(lambda value: None)(HUGE),
        "inspect": lambda: client.inspect(HUGE),
        "ticket": lambda: client.adopt(HUGE),
        "words": lambda: lease.call("RPUSH", "list", *"x" * 100_000),
        "a list as a word": lambda: lease.call("RPUSH", "list", [HUGE]),
        "cache key": lambda: cache.get_or_load(HUGE, load, ttl=60),
        "one key for warm": lambda: cache.warm(HUGE, load, ttl=60),
        "jitter": lambda: cache_of(world, client, jitter=HUGE),
        "filter key": lambda: known.add(HUGE),
        "one key for add_many": lambda: known.add_many(HUGE),
        "capacity": lambda: filter_of(world, client, capacity=10**1000),
    }
    wrong = {}
    for what, attempt in attempts.items():
        try:
            if inspect.isawaitable(result := attempt()):
                await result
            wrong[what] = "accepted"
        except Exception as error:
            if not isinstance(error, TypeError | ValueError) or len(str(error)) > LONGEST_MESSAGE:
                wrong[what] = f"{type(error).__name__} of {len(str(error)):,} characters"
    assert wrong == {}


def limit_memory(spare):
    """As in a small container."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + spare,) * 2)


async def cache_huge_values(world):
    cache = cache_of(world, world.client())
    await cache.get_or_load("connect", returning(world, 1), ttl=60)
    text = "x" * 80_000_000
    limit_memory(6 * len(text))
    for value in (text, {"rows": [text]}, [{"id": 1, "name": "abcdefgh"}] * 3_000_000):
        for store in (cache.get_or_load, cache.write):
            with pytest.raises(ValueError, match="limit") as refusal:
                await store("big", returning(world, value), ttl=60)
            assert len(str(refusal.value)) < LONGEST_MESSAGE
            del refusal  # its traceback holds the encoded value
    assert await cache.get_or_load("big", returning(world, 1), ttl=60) == 1


async def store_text_with_no_room_for_a_copy(world):
    client = world.client()
    cache, queue = (
        cache_of(world, client),
        twin(world, (AsyncQueue if world.is_async else Queue)(real(client), "q")),
    )
    await cache.get_or_load("connect", returning(world, 1), ttl=60)
    text = "x" * 400_000_000
    limit_memory(len(text) // 2)
    for value, kind in ((text, str), ({"rows": [text]}, dict[str, list[str]])):
        for options in ({}, {"type": kind}):
            with pytest.raises(ValueError, match="the limit is 8,388,608"):
                await cache.get_or_load("big", returning(world, value), ttl=60, **options)
        with pytest.raises(ValueError, match="the limit is 1,048,576"):
            await queue.put(value)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("program", [cache_huge_values, store_text_with_no_room_for_a_copy])
async def test_a_huge_value_is_refused_without_a_crash(world, program):
    alone(program, world)
