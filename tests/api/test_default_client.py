"""`Client()` and `AsyncClient()` with no server."""

import os
import pickle

import pytest
import redis

import redislock
from redislock import Client, LockError
from redislock.cache import AsyncBloomFilter, AsyncCache, BloomFilter, Cache
from redislock.testing import Server

from ..support.deployments import connect, leftovers
from ..support.world import real, session_of


@pytest.fixture
def server():
    """One that `lock()` is not told of."""
    with Server() as server:
        yield server


async def test_it_and_its_locks_can_be_made_before_there_is_a_server(world, server, db):
    client, with_own = world.client(...), world.client(..., prefix="own:")
    locks = client.lock("a"), client.semaphore("b", 2, ttl=3), with_own.lock_all(["c"])
    with pytest.raises(LockError, match=r"redislock\.configure\("):
        await locks[0].acquire()
    assert "default server" in repr(real(client)) and "Following" not in repr(real(locks[0]))
    redislock.configure(server.url, prefix="app:", ttl=7)
    assert [round((await lock.acquire()).remaining) for lock in locks] == [7, 3, 7]
    assert sorted(leftovers(db)) == [b"app:a", b"app:b", b"own:c"]
    assert (await client.inspect("b")).holders[0].mode == "semaphore:2"


async def test_the_environment_is_read_at_first_use_and_once_for_all(world, server, monkeypatch):
    client = world.client(...)
    monkeypatch.setenv("REDIS_URL", "not a url")
    with pytest.raises(ValueError):
        await client.inspect("a")
    monkeypatch.setenv("REDIS_URL", server.url)
    async with client.lock("a"):
        monkeypatch.setenv("REDIS_URL", "not a url")
        assert redislock.lock("a").locked()


async def test_it_moves_with_configure_and_its_leases_stay(world, server, db):
    redislock.configure(server.url)
    client = world.client(...)
    lock, first = client.lock("a", ttl=0.9), session_of(client)
    with Server() as second:
        async with lock as lease:
            redislock.configure(second.url, prefix="new:")
            moved = await client.lock("a").acquire(0)
            await world.until(lambda: client.stats()["renewed"])
            assert lease.held and client.stats()["held"] == 2
            assert leftovers(db) == [b"lock:a"] and leftovers(connect(second)) == [b"new:a"]
        assert leftovers(db) == []
        await world.until(lambda: first.closed)
        redislock.configure(server.url)
        await client.aclose()
        assert moved.lost


async def test_a_cache_and_a_filter_can_be_made_before_configure(world, server, db):
    client = real(world.client(...))
    cache = world.adapt((AsyncCache if world.is_async else Cache)(client, local_size=9))
    bloom = (AsyncBloomFilter if world.is_async else BloomFilter)(client, "f", capacity=100)
    real(cache).cached("k", ttl=60, bloom=bloom)
    redislock.configure(server.url)
    await world.adapt(bloom).build(lambda: ["a"])
    assert [await cache.get_or_load(key, lambda: 1, ttl=60, bloom=bloom) for key in "aab"] == [1, 1, None]
    with Server() as second:
        redislock.configure(second.url)
        assert await cache.get_or_load("a", lambda: 2, ttl=60, bloom=bloom) == 2


async def test_a_copy_follows_the_default_where_it_is_used(world, server, db):
    client = real(world.client(..., ttl=5))
    cache = (AsyncCache if world.is_async else Cache)(client)
    redislock.configure(server.url.replace("//", "//:hunter2@"), prefix="old:")
    data = pickle.dumps((client.lock("a"), cache))
    assert b"hunter2" not in data
    lock, cache = map(world.adapt, pickle.loads(data))
    redislock.configure(server.url, prefix="new:")
    async with lock as lease:
        assert round(lease.remaining) == 5 and db.exists("new:a")
    assert await cache.get_or_load("k", lambda: 1, ttl=5) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forks_before_and_after_its_first_use(server):
    def runs_in_a_child(first):
        if not (pid := os.fork()):
            code = 2
            try:
                first()
                code = job("a") or 0
            finally:
                os._exit(code)
        return {0: False, 1: True}[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]

    with Client() as client:
        job = client.lock("job:{n}", if_busy="skip")(lambda n: 1)
        assert runs_in_a_child(lambda: redislock.configure(server.url))
        redislock.configure(server.url, prefix="app:")
        lease = client.lock("job:a").acquire()
        assert not runs_in_a_child(lambda: None)
        assert lease.held


async def test_it_needs_its_own_kind_of_redis_py_client(server):
    redislock.configure(redis.Redis.from_url(server.url))
    with Client() as client:
        assert client.inspect("a") is None
    assert not redislock.lock("a").locked()
    with pytest.raises(LockError, match="async client"):
        await redislock.AsyncClient().inspect("a")


def test_mistakes_show_when_it_is_made():
    with pytest.raises(TypeError, match="NoneType"):  # as from os.environ.get
        Client(None)
    with pytest.raises(ValueError, match="ttl"):
        Client(ttl=0)
    with pytest.raises(ValueError, match="name"):
        Client().lock("")
