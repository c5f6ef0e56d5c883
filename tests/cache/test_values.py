"""What can be cached, and for how long."""

import datetime
import json
import math
import pickle
import re
from pathlib import Path

import pytest

from redislock import LockError

from ..support.deployments import leftovers
from ..support.world import real
from ..transport.test_servers import documented_acl, user_url
from .conftest import value_key
from .test_loading import held_locally


async def test_empty_values_are_values_and_none_is_kept_briefly(caches, cache, db):
    for value in (0, "", [], False, 1.0, {"é": [None]}, None):
        db.flushall()
        row = caches.row(value)
        results = [await cache.get_or_load("k", row.load, ttl=600) for _ in range(2)]
        assert [(type(each), each) for each in results] == [(type(value), value)] * 2 and row.loads == 1
        assert (db.ttl(value_key(db)) <= 10) == (value is None)


async def test_what_json_cannot_carry_is_a_clear_error(caches, cache, db):
    for value in ((1, 2), {1: 2}, {1}, b"x", math.nan, 2**70, datetime.date(2020, 1, 1), object()):
        with pytest.raises(TypeError, match=r"cannot cache .* 'k'"):
            await cache.get_or_load("k", caches.row(value).load, ttl=600)
    with pytest.raises(ValueError, match="limit"):
        await cache.get_or_load("k", caches.row("x" * 2**23).load, ttl=600)
    assert leftovers(db) == []


async def test_a_large_value(caches, cache):
    row = caches.row("x" * (2**23 - 2))
    assert [len(await cache.get_or_load("k", row.load, ttl=600)) for _ in range(2)] == [2**23 - 2] * 2
    assert row.loads == 1


@pytest.mark.parametrize(("codec", "expected"), [(pickle, (1, 2)), (json, [1, 2])])
async def test_with_another_codec_a_miss_returns_what_a_hit_will(caches, codec, expected):
    cache = caches(codec=codec)
    assert [await cache.get_or_load("k", caches.row((1, 2)).load, ttl=600) for _ in range(2)] == [
        expected
    ] * 2


async def test_expiry_has_jitter_and_is_never_longer_than_asked(caches, cache, db):
    for number in range(40):
        await cache.get_or_load(f"k{number}", caches.row().load, ttl=1000)
    ttls = [db.ttl(key) for key in db.keys("*value:*")]
    assert 890 < min(ttls) < max(ttls) - 30 and max(ttls) <= 1000


async def test_no_expiry_and_sliding_expiry(caches, cache, db):
    await cache.get_or_load("k", caches.row().load, ttl=None)
    assert db.ttl(value_key(db)) == -1
    db.expire(value_key(db), 5)
    await cache.get_or_load("k", caches.row().load, ttl=100, sliding=True)
    assert db.ttl(value_key(db)) > 95


async def test_cache_keys_cannot_collide_with_locks(world, caches):
    client = world.client(prefix="")
    async with client.lock("k") as lease:
        cache = caches(prefix="")
        assert await cache.get_or_load("k", caches.row().load, ttl=60, timeout=0) == "old"
        assert [info.name async for info in client.list()] == ["k"]
        await cache.invalidate("k")
        await lease.extend(60)


async def test_a_newer_format_is_refused(caches, cache, db):
    await cache.get_or_load("k", caches.row().load, ttl=60)
    db.set(value_key(db), "rc2 whatever")
    with pytest.raises(LockError, match="newer format"):
        await cache.get_or_load("k", caches.row().load, ttl=60)


@pytest.mark.parametrize(
    "options",
    [
        {"ttl": 0},
        {"ttl": "1"},
        {"stale": 1, "ttl": None},
        {"refresh_early": 10, "ttl": 10},
        {"timeout": -1, "ttl": 1},
    ],
)
async def test_bad_options(caches, cache, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        await cache.get_or_load("k", caches.row().load, **options)


@pytest.mark.parametrize("key", ["", 10001, None])
async def test_bad_keys(caches, key):
    with pytest.raises((TypeError, ValueError), match="cache key"):
        await caches(local_size=1).get_or_load(key, caches.row().load, ttl=1)


async def test_the_rights_in_the_docs_are_enough(world, caches, server):
    extra = re.search(r"ACL SETUSER redislock (~cache.*)", Path("docs/deployment.md").read_text())[1]
    url = user_url(server, *documented_acl(), *extra.split())
    cache, bloom = caches(url, local_size=5), caches.bloom(url, capacity=10)
    await bloom.build(lambda: ["k"])
    assert await cache.get_or_load("k", caches.row().load, ttl=60, bloom=real(bloom)) == "old"
    await world.until(lambda: held_locally(cache, "k", caches.row()))
    await caches(url).write("k", caches.row().load)
    await world.until(lambda: not real(cache)._guard()[0].local.get("k"), 2)
