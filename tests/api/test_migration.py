"""docs/migration.md: its code, and holders from all the libraries on one key."""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import redis_lock
from django.conf import settings
from django.core.cache import cache
from django.test import override_settings

import redislock

from ..recipes import pages
from ..support.deployments import connect, leftovers, wait_for

KEYS = {"redis_py": "report", "redis_lock": "lock:report"}
PREFIXES = {"redis_py": "", "redis_lock": "lock:"}
each_peer = pytest.mark.parametrize("peer", KEYS)


def old_lock(peer, db, name="report"):
    if peer == "redis_py":
        return db.lock(name, timeout=60, sleep=0.002)
    return redis_lock.Lock(db, name, expire=60)


@pytest.fixture
def django_cache(request, server):
    """Makes Django's default cache a real django-redis. A test's parameter changes its settings."""
    if not settings.configured:
        settings.configure()
    default = {"BACKEND": "django_redis.cache.RedisCache", **getattr(request, "param", {})}
    default["LOCATION"] = f"{server.url}/2"
    with override_settings(CACHES={"default": default}), connect(server, db=2) as database:
        yield database


@pytest.fixture
def page(server, django_cache, monkeypatch):
    """The page's files, as modules by name."""
    monkeypatch.setenv("REDIS_URL", server.url)
    monkeypatch.setattr("redislock.api.toplevel._clients", {})
    modules = {}
    for name, source in pages.files("migration.md").items():
        exec(compile(source, name, "exec"), names := {})
        modules[name.removesuffix(".py")] = SimpleNamespace(**names)
    peers = (*KEYS, "django_redis")
    assert set(modules) == {f"{peer}_{when}" for peer in peers for when in ("before", "after")}
    yield modules
    modules["redis_py_after"].locks.close()
    modules["django_redis_after"].locks.close()
    if client := redislock.api.toplevel._clients.get(redislock.Client):
        client.close()


def assert_each_excludes_both(page, peer, db, key):
    versions = [page[f"{peer}_before"], page[f"{peer}_after"]]
    ran = []

    def work():
        assert 30 < db.ttl(key) <= 60
        for version in versions:
            version.run_if_free(lambda: ran.append("rival"))
        ran.append("holder")

    for holder in versions:
        for method in (holder.run, holder.run_if_free):
            method(work)
            assert not db.exists(key)
    assert ran == ["holder"] * 4


@each_peer
def test_the_pages_old_and_new_code_take_the_same_lock(page, db, peer):
    assert_each_excludes_both(page, peer, db, KEYS[peer])


@pytest.mark.parametrize(
    ("django_cache", "key"),
    [
        ({}, ":1:report"),
        ({"KEY_PREFIX": "shop", "VERSION": 7}, "shop:7:report"),
        ({"KEY_FUNCTION": lambda key, _prefix, version: f"{{shop}}/{key}/{version}"}, "{shop}/report/1"),
    ],
    indirect=["django_cache"],
)
def test_the_pages_code_takes_django_rediss_lock(page, django_cache, key):
    assert_each_excludes_both(page, "django_redis", django_cache, key)


@pytest.mark.parametrize("prefix", ["lock:", ""])
def test_the_plain_name_is_not_django_rediss_lock(server, django_cache, prefix):
    with redislock.Client(f"{server.url}/2", prefix=prefix) as client, cache.lock("report", timeout=60):
        assert client.lock("report").try_acquire().held  # two holders


def test_a_version_of_a_django_redis_lock(page):
    ours = page["django_redis_after"].locks.lock(cache.make_key("report", version=2))
    with cache.lock("report", version=2):
        assert ours.try_acquire() is None
    with ours:
        assert not cache.lock("report", version=2).acquire(blocking=False)


def test_the_new_code_waits_for_a_django_redis_holder(page):
    new = page["django_redis_after"]
    ran = []
    with ThreadPoolExecutor() as threads:
        with cache.lock("report", timeout=60):
            waiter = threads.submit(new.run, lambda: ran.append("new"))
            wait_for(lambda: new.locks.inspect(":1:report").waiters)
            ran.append("old")
        waiter.result(30)
    assert ran == ["old", "new"]


def test_clearing_djangos_cache_takes_the_lock_away(page):
    with pytest.raises(redislock.LockLost):
        page["django_redis_after"].run(cache.clear)


@pytest.mark.parametrize("django_cache", [{"BACKEND": "redis_lock.django_cache.RedisCache"}], indirect=True)
def test_the_plain_name_is_the_lock_of_python_redis_locks_django_backend(server, django_cache):
    with redislock.Client(f"{server.url}/2") as client:
        with cache.lock("report"):
            assert client.lock("report").try_acquire() is None
        with client.lock("report"):
            assert not cache.lock("report").acquire(blocking=False)


def test_what_a_second_acquire_in_one_thread_does(server):
    with redislock.Client(server.url) as client:
        lock = client.lock("report", timeout=0.05)
        with lock as outer:
            with pytest.raises(redislock.Deadlock):
                lock.acquire()
            assert lock.try_acquire() is None
            with client.lock("report", reentrant=True).acquire() as inner:
                assert inner.fence == outer.fence
        lock.acquire(timeout=30)
        with pytest.raises(redislock.LockTimeout):
            lock.acquire()
        with pytest.raises(redislock.LockTimeout), lock:
            pass


def test_a_duration_may_be_a_string_only_in_python_redis_lock(db):
    assert redis_lock.Lock(db, "report", expire="60").acquire(timeout="20")
    for option in ("ttl", "timeout"):
        with pytest.raises(TypeError, match=f"{option} must be a number of seconds"):
            redislock.lock("report", **{option: "60"})


@each_peer
async def test_our_waiter_follows_an_old_holder(world, db, peer):
    client = world.client(prefix=PREFIXES[peer])
    with old_lock(peer, db):
        assert await client.lock("report").try_acquire() is None
        waiter = world.spawn(client.lock("report", timeout=30).acquire())
        await world.queued(client, "report", 1)
        assert not waiter.done()
    lease = await waiter
    assert not old_lock(peer, db).acquire(blocking=False)
    await lease.release()
    assert old_lock(peer, db).acquire(blocking=False)


@each_peer
async def test_readers_and_permits_exclude_old_holders_too(world, db, peer):
    client = world.client(prefix=PREFIXES[peer])
    for lock in (client.lock("report", shared=True), client.semaphore("report", 2)):
        async with lock:
            assert not old_lock(peer, db).acquire(blocking=False)
        with old_lock(peer, db):
            assert await lock.try_acquire() is None


@each_peer
async def test_an_old_holder_is_freed_only_by_its_token(world, db, peer):
    client = world.client(prefix=PREFIXES[peer])
    assert old_lock(peer, db).acquire()
    (holder,) = (await client.inspect("report")).holders
    assert (holder.mode, holder.token, holder.fence) == ("foreign", db.get(KEYS[peer]).decode(), None)
    assert [info.name async for info in client.list()] == (["report"] if PREFIXES[peer] else [])
    assert not await client.force_release("report")
    assert await client.force_release("report", holder.token)
    assert not db.exists(KEYS[peer])


def test_python_redis_locks_waiter_looks_again_after_its_expire(server, db):
    with redislock.Client(server.url) as client, ThreadPoolExecutor() as threads:
        with client.lock("report"):
            waiter = threads.submit(redis_lock.Lock(db, "report", expire=1).acquire)
            wait_for(lambda: db.info("clients")["blocked_clients"])
        assert waiter.result(30) is True


def test_mixed_holders_never_overlap(server, db):
    """Two holders each of redis-py, python-redis-lock, `Client` and `AsyncClient`, all on "lock:report"."""
    rounds, inside, seen = 10, [], []
    start = threading.Barrier(8)

    def work(who):
        inside.append(who)
        time.sleep(0.002)
        seen.append(tuple(inside))
        inside.remove(who)

    @contextlib.contextmanager
    def python_redis_lock():
        lock = old_lock("redis_lock", db)
        while not lock.acquire(timeout=1):  # only its own kind would wake it
            pass
        yield
        lock.release()

    def contend(who, make_lock):
        start.wait(60)
        for _ in range(rounds):
            with make_lock():
                work(who)
            time.sleep(0.01)  # leaves gaps, without which the kinds would run one after another

    async def contend_async():
        async with redislock.AsyncClient(server.url) as client:
            start.wait(60)
            for _ in range(rounds):
                async with client.lock("report"):
                    work("async")
                await asyncio.sleep(0.01)

    with redislock.Client(server.url) as client, ThreadPoolExecutor(8) as threads:
        kinds = {
            "redis-py": lambda: old_lock("redis_py", db, "lock:report"),
            "python-redis-lock": python_redis_lock,
            "sync": lambda: client.lock("report"),
        }
        jobs = [threads.submit(contend, *kind) for kind in kinds.items() for _ in range(2)]
        jobs += [threads.submit(asyncio.run, contend_async()) for _ in range(2)]
        for job in jobs:
            job.result()
    assert Counter(seen) == {(who,): 2 * rounds for who in (*kinds, "async")}
    assert set(leftovers(db)) <= {b"lock-signal:report"}
