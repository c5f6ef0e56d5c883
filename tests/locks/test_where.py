"""Every holder and waiter says where it is."""

import asyncio
import contextlib
import sys
import threading

import pytest

import redislock
from redislock import LockTimeout
from redislock.api import default


def here(below=0):
    frame = sys._getframe(1)
    return f"tests/locks/test_where.py:{frame.f_lineno + below} in {frame.f_code.co_name} on "


@pytest.fixture
def sync(server, monkeypatch):
    monkeypatch.setenv("REDISLOCK_URL", server.url)
    with redislock.Client(server.url) as client:
        yield client
    default.choose(None)


def where(client, name="a"):
    return client.inspect(name).holders[0].where


def test_each_way_of_taking_a_lock_names_the_callers_line(sync):
    with sync.lock("a"):
        assert where(sync) == here(-1) + "MainThread"
    with sync.lock_all(["a", "b"]):
        assert where(sync, "b") == here(-1) + "MainThread"
    with contextlib.ExitStack() as stack:
        stack.enter_context(sync.semaphore("a", 2))
        assert where(sync) == here(-1) + "MainThread"
    for take in (sync.lock("a").try_acquire, redislock.Client().lock("a").acquire):
        with take():
            assert where(sync) == here(-1) + "MainThread"
    with sync.adopt(sync.lock("a").acquire().detach()):
        assert where(sync) == here(-1) + "MainThread"
    assert sync.election("a").run(lambda _: where(sync)) == here() + "MainThread"


def test_a_decorator_names_its_own_function(sync):
    def define():
        @sync.lock("{name}")
        def first(name):
            return where(sync, name), here(-2)

        @sync.lock("{name}")
        def second(name):
            return where(sync, name), here(-2)

        return first, second

    for function in define():
        stored, expected = function("a")
        assert stored == expected + "MainThread"


async def test_tasks_are_told_apart(server, sync):
    async def wait():
        expected.append(here(1))
        async with client.lock("a"):
            pass

    client, expected = redislock.AsyncClient(server.url), []
    async with client.lock("a"):
        tasks = [asyncio.create_task(wait(), name=name) for name in ("order 7", "é\x1b\n")]
        while len((info := await client.inspect("a")).waiters) < 2:
            await asyncio.sleep(0.005)
    await asyncio.gather(*tasks)
    assert [waiter.where for waiter in info.waiters] == [expected[0] + "order 7", expected[0] + "é__"]


def test_it_shows_in_a_timeout_and_in_the_log(sync, caplog):
    def take():
        leases.append((sync.lock("a").acquire(), here()))

    leases = []
    (thread := threading.Thread(target=take, name="x" * 500)).start()
    thread.join()
    ((lease, place),) = leases
    with pytest.raises(LockTimeout) as busy:
        sync.lock("a").acquire(0)
    assert busy.value.holders[0].where == place + "x" * 60 and place in str(busy.value)
    assert sync.force_release("a", lease.token.partition("=")[0]) and lease.wait_lost(5)
    assert place in caplog.text
