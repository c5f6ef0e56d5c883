"""Bad input fails before any I/O, and odd input works."""

import math
import traceback

import hiredis
import pytest
import redis
import redis.asyncio
from hypothesis import given, settings
from hypothesis import strategies as st
from redis.crc import key_slot

import redislock
from redislock.locks.keys import Keyspace

from ..support.deployments import leftovers

ODD_NAMES = [
    "a b",
    "a  b",
    " a",
    "a\nb",
    "a\r\n",
    "{a}",
    "{}x",
    "a}b",
    "{",
    "*",
    "a?",
    "[a]",
    "\\",
    "a\0b",
    "%d",
]
ODD_NAMES += ["\u00e9", "e\u0301", "商品:1", "🔒", "group", "~rl", "x" * 1024]


@pytest.mark.parametrize("option", ["ttl", "max_hold"])
@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, "30", True, 1e18])
async def test_bad_durations(world, proxy, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        world.client(proxy.url).lock("a", **{option: value})
    assert not proxy.requests


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": -1},
        {"timeout": math.nan},
        {"min_hold": "1"},
        {"label": 1},
        {"label": "x" * 1025},
        {"renew": "no"},
        {"on_lost": 1},
        {"tll": 1},
    ],
)
def test_bad_options(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        redislock.lock("a", **options)


@pytest.mark.parametrize("name", ["", "x" * 1025, "é" * 513, None, 10001, b"a", "\udc80", "~rl{1}fence"])
async def test_bad_names(client, name):
    for make in (client.lock, redislock.lock):
        with pytest.raises((ValueError, TypeError), match="name"):
            make(name)


@pytest.mark.parametrize(
    "settings",
    [{"prefix": "a{"}, {"prefix": "{}"}, {"prefix": 1}, {"ttl": 0}, {"replicas": -1}, {"replicas": "all"}],
)
async def test_bad_client_settings(world, settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        world.client(**settings)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "db.example:6379",
        "http://:hunter2@db.example",
        "redis://",
        "redis://:hunter2@",
        "redis://:hunter2@db.example/one",
        "redis://:hunter2@db.example:port",
        "redis://:hunter2/x@db.example",
        "redis://user:hunter2#x@db.example",
        "redis://user:hunter2?x@db.example",
        "redis://user:hunter2?x=y@db.example",
        "redis://user:[hunter2]@db.example",
        "redis://:hunter2@db.example?colour=red",
        "redis+sentinel://:hunter2@db.example",
        "redis+sentinel://:hunter2/x@db.example/main",
    ],
)
async def test_a_bad_url_is_refused_without_showing_the_password(world, url):
    with pytest.raises(ValueError, match="URL") as caught:
        world.client(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


async def test_a_url_as_people_paste_it(world, server):
    async with world.client(f"  {server.url.replace('redis:', 'REDIS:')}/\r\n").lock("a") as lease:
        assert lease.held


def test_the_wrong_kind_of_client(server):
    with pytest.raises(TypeError, match="AsyncClient for async"):
        redislock.Client(redis.asyncio.Redis.from_url(server.url))
    with pytest.raises(TypeError, match="AsyncClient for async"):
        redislock.AsyncClient(redis.Redis.from_url(server.url))
    with pytest.raises(TypeError, match="URL or a redis-py client"):
        redislock.Client(None)


async def test_odd_names_work_and_stay_distinct(world, client, other, db):
    leases = [await client.lock(name, timeout=0, label=name).acquire() for name in ODD_NAMES]
    assert {info.name: info.holders[0].label async for info in other.list()} == {n: n for n in ODD_NAMES}
    for lease in leases:
        waiter = world.spawn(other.lock(lease.name, timeout=5).acquire())
        await world.queued(client, lease.name, 1)
        await lease.release()
        await (await waiter).release()
    assert leftovers(db) == []


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["", "lock:", "{app}:", "a}"]), st.text("ab{}\n é", min_size=1, max_size=8))
def test_all_keys_of_a_name_share_its_slot_and_the_prefix(prefix, name):
    lock = Keyspace(prefix).keys(name)
    reader = hiredis.Reader()
    reader.feed(b"*6\r\n" + lock.packed)
    keys = reader.gets()
    assert len(set(keys)) == 6
    assert {key_slot(key) for key in keys} == {lock.slot}
    assert all(key.startswith(prefix.encode()) for key in keys)


def test_a_sync_client_refuses_a_callback_that_it_could_not_run(server):
    async def on_lost(lease):
        pass

    with pytest.raises(TypeError, match="on_lost"):
        redislock.Client(server.url).lock("a", on_lost=on_lost)
