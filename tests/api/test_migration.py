"""docs/migration.md: its code, and holders from all three libraries on one key."""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import redis_lock

import redislock

from ..recipes import pages
from ..support.deployments import leftovers, wait_for

KEYS = {"redis_py": "report", "redis_lock": "lock:report"}
PREFIXES = {"redis_py": "", "redis_lock": "lock:"}
each_peer = pytest.mark.parametrize("peer", KEYS)


def old_lock(peer, db, name="report"):
    if peer == "redis_py":
        return db.lock(name, timeout=60, sleep=0.002)
    return redis_lock.Lock(db, name, expire=60)


@pytest.fixture
def page(server, monkeypatch):
    """The page's files, as modules by name."""
    monkeypatch.setenv("REDIS_URL", server.url)
    monkeypatch.setattr("redislock.api.toplevel._clients", {})
    modules = {}
    for name, source in pages.files("migration.md").items():
        exec(compile(source, name, "exec"), names := {})
        modules[name.removesuffix(".py")] = SimpleNamespace(**names)
    assert set(modules) == {f"{peer}_{when}" for peer in KEYS for when in ("before", "after")}
    yield modules
    modules["redis_py_after"].locks.close()
    if client := redislock.api.toplevel._clients.get(redislock.Client):
        client.close()


@each_peer
@pytest.mark.parametrize("holder", ["before", "after"])
@pytest.mark.parametrize("method", ["run", "run_if_free"])
def test_the_pages_old_and_new_code_take_the_same_lock(page, db, peer, holder, method):
    versions = [page[f"{peer}_before"], page[f"{peer}_after"]]
    ran = []

    def work():
        assert 30 < db.ttl(KEYS[peer]) <= 60
        for version in versions:
            version.run_if_free(lambda: ran.append("rival"))
        ran.append("holder")

    getattr(page[f"{peer}_{holder}"], method)(work)
    assert ran == ["holder"]
    assert not db.exists(KEYS[peer])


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
