"""Typed values, errors, expiry by value, outages, large values and counts."""

import collections
import dataclasses
import logging
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest

from redislock import Client
from redislock.cache import Cache, local

from ..support.twins import outcome
from ..support.world import real
from .conftest import value_key, waiting_processes


@dataclasses.dataclass
class Product:
    id: int
    price: Decimal


@dataclasses.dataclass
class NewProduct:
    id: int
    title: str


BOOK = Product(7, Decimal("1.50"))


async def test_every_way_in_and_out_keeps_the_type(world, caches, cache):
    async def many(keys):
        return dict.fromkeys(keys, BOOK)

    async def coroutine(key) -> Product | None:
        raise AssertionError

    def function(key) -> Product | None:
        raise AssertionError

    row, typed = caches.row(BOOK), {"ttl": 600, "type": Product}
    assert await cache.get_or_load("a", row.load, **typed) == BOOK
    assert await cache.write("b", row.load, **typed) == BOOK
    assert await cache.warm(["c"], caches.function(many), **typed) == 1
    assert await cache.get_many(list("abcd"), caches.function(many), **typed) == dict.fromkeys("abcd", BOOK)
    read = real(cache).cached("{key}", ttl=600)(coroutine if world.is_async else function)
    assert [await outcome(world, read(key)) for key in "abcd"] == [BOOK] * 4


@pytest.mark.parametrize("settings", [{}, {"local_size": 10}], ids=str)
async def test_a_value_that_no_longer_decodes_is_a_miss_logged_once(caches, caplog, settings):
    async def many(keys):
        return dict.fromkeys(keys, new.value)

    cache, new = caches(**settings), caches.row(NewProduct(7, "a secret"))
    for key in "abc":
        await cache.get_or_load(key, caches.row(BOOK).load, ttl=600, type=Product)
    for key in "abab":
        assert await cache.get_or_load(key, new.load, ttl=600, type=NewProduct) == new.value
    assert await cache.get_many(["c"], caches.function(many), ttl=600, type=NewProduct) == {"c": new.value}
    assert new.loads == 2 and [each.levelno for each in caplog.records] == [logging.WARNING]


def test_a_function_that_returns_its_own_kind_of_dict_keeps_working(server):
    def loose() -> dict:
        return {"rows": collections.defaultdict(list, a=[1])}

    with Client(server.url) as client:
        read = Cache(client).cached("k", ttl=600)(loose)
        assert read() == read() == {"rows": {"a": [1]}} and type(read()["rows"]) is dict
        with pytest.raises(TypeError, match="Counter"):
            Cache(client).cached("other", ttl=600)(lambda: collections.Counter("aab"))()


async def test_a_codec_that_cannot_read_its_own_work_raises_and_does_not_loop(caches):
    class Broken:
        dumps, loads = staticmethod(repr), staticmethod(int)

    row = caches.row()
    with pytest.raises(TypeError, match="cannot read what it wrote"):
        await caches(codec=Broken).get_or_load("k", row.load, ttl=600)
    assert row.loads == 1


async def test_ten_callers_get_the_loaders_own_error_for_one_load_in_each_process(world, caches, db):
    class NotFound(Exception):
        def __init__(self, *, status):
            self.status = status

    async def ask(cache):
        with pytest.raises(NotFound) as caught:
            await cache.get_or_load("k", row.load, ttl=600)
        return caught.value.status

    row, fleet = caches.row(NotFound(status=404), held=True), [caches(), caches(), caches()]
    jobs = [world.spawn(ask(fleet[n % 3])) for n in range(10)]
    await world.until(
        lambda: waiting_processes(db) == 2 and sum(real(c).stats()["waits"] for c in fleet) == 7
    )
    row.held = False
    assert [await job for job in jobs] == [404] * 10 and row.loads == 3


async def test_an_error_from_before_an_invalidation_is_not_shared(world, caches, cache):
    row = caches.row(KeyError(), held=True)
    leader = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.until(lambda: row.loads)
    row.value = "created"
    await caches().invalidate("k")
    follower = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.until(lambda: real(cache).stats()["waits"])
    row.held = False
    assert await follower == "created"
    with pytest.raises(KeyError):
        await leader


@pytest.mark.parametrize(
    ("result", "life"), [(100, 100), (timedelta(hours=1), 3600), (None, -1), (0, -2), (-5, -2)]
)
async def test_a_ttl_from_the_value(caches, db, result, life):
    assert await caches(jitter=0).get_or_load("k", caches.row(5).load, ttl={5: result}.__getitem__) == 5
    assert life - 2 < (db.ttl(value_key(db)) if db.keys("*value:*") else -2) <= life
    assert bool(db.keys("*value:*")) == (life != -2) and not db.keys("*load:*")


async def test_a_ttl_function_is_not_given_none_and_must_give_a_duration(caches, cache, db):
    assert await cache.get_or_load("k", caches.row(None).load, ttl=lambda token: token.life) is None
    assert 0 < db.ttl(value_key(db)) <= 10
    with pytest.raises(TypeError, match="ttl function"):
        await cache.get_or_load("other", caches.row().load, ttl=str)


async def test_outage_ttl(world, caches, proxy):
    async def many(keys):
        raise AssertionError

    proxy.go_down()
    cache, plain, row = caches(proxy.url, outage_ttl=0.5), caches(proxy.url), caches.row()
    for each in (cache, cache, plain, plain):
        await each.get_or_load("k", row.load, ttl=600, tags=["t"])
    assert row.loads == 3 and await cache.get_many(["k"], caches.function(many), ttl=600) == {"k": "old"}
    with pytest.raises(Exception, match="cannot invalidate"):
        await cache.invalidate_tag("t")
    row.value = "new"
    assert await cache.get_or_load("k", row.load, ttl=600) == "new"
    row.value = "newest"
    await world.sleep(0.5)
    assert await cache.get_or_load("k", row.load, ttl=600) == "newest"


async def test_concurrent_hits_on_a_large_value_share_a_download_that_began_after_them(
    world, caches, proxy, db
):
    def read():
        return cache.get_or_load("k", caches.row("missed").load, ttl=600)

    def followers():
        download = real(cache)._guard()[0].reader._downloads.under_way.get("k")
        return len(download.followers) if download else 0

    cache, writer = caches(proxy.url), caches()
    await writer.write("k", caches.row("a" * 100_000).load, ttl=600)
    await read()
    proxy.hold_replies_from(b"GET")
    db.config_resetstat()
    early = world.spawn(read())
    await world.until(lambda: "cmdstat_get" in db.info("commandstats"))
    await writer.write("k", caches.row("b" * 100_000).load, ttl=600)
    db.config_resetstat()
    later = [world.spawn(read()) for _ in range(20)]
    await world.until(lambda: followers() == 20)
    proxy.hold_replies_from(b"GET")  # or a thread that woke late could miss the second download
    proxy.resume()
    assert (await early)[0] == "a"
    await world.until(lambda: followers() == 19 and "cmdstat_get" in db.info("commandstats"))
    proxy.resume()
    assert {(await each)[0] for each in later} == {"b"}
    assert db.info("commandstats")["cmdstat_get"]["calls"] == 1


@pytest.mark.parametrize("has_ticked", [False, True])
def test_a_local_tier_that_was_paused_serves_nothing(monkeypatch, has_ticked):
    monkeypatch.setattr(local, "now", lambda: clock)
    clock = 0
    (tier := local.LocalTier(1)).put("k", b"entry", (), 0, 600, 0)
    for clock in range(5):  # noqa: B007
        tier.tick()
    assert tier.get("k")
    clock = 7
    if has_ticked:
        tier.tick()
    assert not tier.get("k")


async def test_stats(world, caches, cache):
    async def many(keys):
        return dict.fromkeys(keys, 1)

    row = caches.row(held=True)
    jobs = [world.spawn(cache.get_or_load("a", row.load, ttl=600)) for _ in range(3)]
    await world.until(lambda: real(cache).stats()["waits"] == 2)
    row.held = False
    assert [await job for job in jobs] == ["old"] * 3
    await cache.get_or_load("a", row.load, ttl=600)
    await cache.get_many(list("abc"), caches.function(many), ttl=600)
    assert real(cache).stats() == {"hits": 2, "misses": 5, "loads": 3, "waits": 2}


PROGRAM = """
from typing import assert_type
from redislock import AsyncClient, Client
from redislock.cache import AsyncCache, BloomFilter, Cache

cache, known = Cache(Client()), BloomFilter(Client(), "known", capacity=1)
def load() -> int: return 1
assert_type(cache.get_or_load("k", load, ttl=1), int)
assert_type(cache.get_or_load("k", load, ttl=1, bloom=known), int | None)
assert_type(cache.get_or_load("k", load, ttl=1, fallback="x"), int | str)
assert_type(cache.get_many(["k"], lambda keys: {"k": 1}, ttl=1), dict[str, int])

class Shop:
    @cache.cached("{id}", ttl=1, bloom=known)
    def price(self, id: int) -> float: return 1
assert_type(Shop().price(1), float | None)
Shop().price.invalidate(id=1)

@AsyncCache(AsyncClient()).cached("{id}", ttl=1)
async def price(id: int) -> float: return 1
async def main() -> None:
    assert_type(await price(1), float)
    await price.invalidate(id=1)
    await price("1")  # type: ignore[arg-type]

Cache(AsyncClient())  # type: ignore[arg-type]
AsyncCache(Client())  # type: ignore[arg-type]
"""


def test_the_types_are_honest():
    """Under --strict, an ignore that is not needed is an error too."""
    pytest.importorskip("mypy")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", PROGRAM],
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
