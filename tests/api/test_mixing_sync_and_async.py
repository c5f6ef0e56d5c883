"""The sync interface, used by mistake in a coroutine, never freezes the loop or strands a lock."""

import asyncio
import contextlib
import threading

import pytest

import redislock
from redislock import Deadlock, LockError, lock

from ..support.alone import alone
from ..support.deployments import leftovers, wait_for

REFUSALS = (TypeError, RuntimeError, LockError)


def second_coroutine_blocks_on_the_first(url, case):
    client = redislock.Client(url)
    one_object = client.lock("a")
    first, second = {
        "one object": (one_object, one_object),
        "two objects": (client.lock("a"), client.lock("a")),
        "reentrant": (client.lock("a", reentrant=True), client.lock("a", reentrant=True)),
        "top level": (lock("a"), lock("a")),
        "decorator": (lock("a"), lock("a")),
        "first is async": (lock("a"), lock("a")),
        "last permit": (client.semaphore("a", 1), client.semaphore("a", 1)),
        "reader, then writer": (client.lock("a", shared=True), client.lock("a")),
        "lock_all": (client.lock("b"), client.lock_all(["a", "b"])),
    }[case]
    inside, tried = asyncio.Event(), asyncio.Event()

    async def stay():
        inside.set()
        await tried.wait()

    async def hold():
        if case == "first is async":
            async with first:
                return await stay()
        with first:
            return await stay()

    async def follow():
        await inside.wait()
        with pytest.raises(Deadlock, match="async with"):
            if case == "decorator":
                second(lambda: None)()
            else:
                with second:
                    pass
        tried.set()

    async def main():
        await asyncio.gather(hold(), follow())

    asyncio.run(main())
    wait_for(lambda: not list(client.list()), 5)


@pytest.mark.parametrize(
    "case",
    [
        *("one object", "two objects", "reentrant", "top level", "decorator", "first is async"),
        *("last permit", "reader, then writer", "lock_all"),
    ],
)
def test_plain_with_around_an_await_is_a_deadlock(server, case):
    alone(second_coroutine_blocks_on_the_first, server.url, case, within=8)


async def test_coroutines_that_need_not_wait_for_each_other_may_use_plain_with(redislock_client):
    client, together = redislock_client, asyncio.Barrier(2)

    async def hold(own_name, others_name):
        with client.lock(own_name), client.lock("read", shared=True), client.semaphore("permits", 2) as lease:
            await together.wait()
            assert client.lock(others_name).try_acquire() is None
            await together.wait()
            return lease.held

    assert await asyncio.gather(hold("a", "b"), hold("b", "a")) == [True, True]


async def test_plain_with_in_a_coroutine_may_wait_for_another_thread(redislock_client):
    client, inside = redislock_client, threading.Event()

    def hold():
        with client.lock("a"):
            inside.set()
            wait_for(lambda: client.inspect("a").waiters)

    holder = asyncio.get_running_loop().run_in_executor(None, hold)
    assert inside.wait(10)
    with client.lock("a") as lease:
        assert lease.held
    await holder


@pytest.mark.parametrize("method", ["acquire", "try_acquire"])
async def test_awaiting_a_sync_acquire_works_or_holds_nothing(db, method):
    with contextlib.suppress(*REFUSALS):
        lease = await getattr(lock("a"), method)()
        assert lease.held and db.exists("lock:a")
        await lease.release()
    await asyncio.to_thread(wait_for, lambda: leftovers(db) == [], 3)


async def test_awaiting_a_sync_clients_acquire_works_or_holds_nothing(redislock_client, db):
    with contextlib.suppress(*REFUSALS):
        lease = await redislock_client.lock("a").acquire()
        assert lease.held
        await lease.release()
    wait_for(lambda: leftovers(db) == [], 3)


@pytest.mark.parametrize("method", ["aacquire", "atry_acquire"])
async def test_release_after_an_async_acquire_leaves_nothing_held(db, method):
    both = lock("a")
    lease = await getattr(both, method)()
    with contextlib.suppress(*REFUSALS):
        both.release()
    await asyncio.to_thread(wait_for, lambda: leftovers(db) == [], 3)
    assert not lease.held


@pytest.mark.parametrize("method", ["aacquire", "atry_acquire"])
async def test_arelease(db, method):
    both = lock("a")
    lease = await getattr(both, method)()
    await both.arelease()
    assert (lease.held, lease.lost, leftovers(db)) == (False, False, [])
    with pytest.raises(LockError):
        await both.arelease()


async def test_arelease_frees_only_the_callers_lease(server):
    readers, together = lock("a", shared=True), asyncio.Barrier(2)

    async def read(leaves_first):
        lease = await readers.aacquire()
        await together.wait()
        if leaves_first:
            await readers.arelease()
        await together.wait()
        return lease.held

    assert await asyncio.gather(read(True), read(False)) == [False, True]


async def test_arelease_after_a_sync_acquire_leaves_nothing_held(db):
    both = lock("a")
    lease = both.acquire()
    releasing = both.arelease()
    with contextlib.suppress(*REFUSALS):
        await releasing
    await asyncio.to_thread(wait_for, lambda: leftovers(db) == [], 3)
    assert not lease.held
