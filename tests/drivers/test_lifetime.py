"""Closing, exiting, forking, and what is left behind."""

import asyncio
import gc
import os
import threading
import tracemalloc

import pytest

import redislock
from redislock import LockLost, LockUnavailable

from ..support.deployments import leftovers, wait_for
from ..support.world import real, session_of


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("redislock")}


async def test_close_fails_waiters_and_leaves_held_locks_to_expire(world, db):
    before = our_threads()
    client = world.client()
    lease = await client.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(client, "a", 1)
    await client.aclose()
    with pytest.raises(LockUnavailable, match="closed"):
        await waiter
    with pytest.raises(LockLost, match="closed"):
        await lease.release()
    with pytest.raises(LockUnavailable, match="closed"):
        await client.lock("b").acquire()
    assert leftovers(db) == [b"lock:a"]
    await world.until(lambda: len(db.client_list()) == 1 and our_threads() <= before)


async def test_a_client_that_is_dropped_lets_go_of_its_threads_and_connections(world, other, db):
    before = our_threads()
    async with world.adapt(type(real(other))(world.server.url)).lock("a"):
        pass
    gc.collect()
    await world.until(lambda: len(db.client_list()) == 1 and our_threads() <= before)


async def test_construction_does_no_io_and_starts_nothing(world, proxy):
    before = our_threads()
    world.client(proxy.url).lock("a")
    assert our_threads() <= before and not proxy.requests


async def test_the_interpreter_exits_quietly_with_a_lock_held_and_awaited(child, db):
    process = child("""
        client = world.client(url)
        await client.lock("a").acquire()
        world.spawn(client.lock("a").acquire())
        await world.queued(client, "a", 1)
        say("leaving")
    """)
    process.line()
    assert process.wait(3) == 0
    assert "Traceback" not in (errors := process.stderr.read()) and "Warning" not in errors
    assert db.exists("lock:a")


async def test_a_forked_child_has_its_own_locks_and_leaves_the_parents_alone(child):
    process = child("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = await world.listening(url)
        lease = await client.lock("parent", ttl=0.9).acquire()

        async def in_child():
            assert lease.lost
            try:
                await lease.release()
            except redislock.LockLost as error:
                say(error)
            async with client.lock("child", ttl=0.6) as own:
                await world.sleep(1.3)
                say(own.held, (await client.inspect("child")).holders[0].pid == os.getpid())

        def fork():
            pid = os.fork()
            if not pid:
                asyncio.run(in_child()) if world.is_async else drive(in_child())
                os._exit(0)
            children.append(pid)

        children = []
        from tests.support.world import session_of
        with session_of(client).runtime.mutex:  # the child inherits it, held by a thread that it lacks
            thread = threading.Thread(target=fork)
            thread.start()
            thread.join()
        await world.until(lambda: os.waitpid(children[0], os.WNOHANG)[0])
        say(lease.held, (await client.inspect("parent")).holders[0].fence == lease.fence)
    """)
    assert "parent process" in process.line()
    assert [process.line(), process.line()] == ["True True", "True True"]


async def test_a_forked_child_that_exits_through_the_block_releases_nothing(world, child, db):
    process = child("""
        client = await world.listening(url)
        async with client.lock("a") as lease:
            if not (pid := os.fork()):
                sys.exit(0)
            await world.until(lambda: os.waitpid(pid, os.WNOHANG)[0])
            say((await client.inspect("a")).holders[0].token == lease.token)
        say("released")
    """)
    assert [process.line(), process.line()] == ["True", "released"]
    assert process.wait(5) == 0
    assert db.info()["total_connections_received"] == 3  # the parent's two were never cut


async def test_fifty_thousand_names_leave_nothing_behind(world, db):
    client = await world.listening()

    async def use(first, count):
        for number in range(first, first + count):
            async with client.lock(f"name:{number}"):
                pass

    await world.gather([use(n * 6000, 6000) for n in range(8)])
    threads = our_threads()
    tracemalloc.start()
    await use(48000, 2000)
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 2000 * 20
    assert our_threads() <= threads
    assert leftovers(db) == []
    assert db.info("keyspace")["db0"]["keys"] == db.info("keyspace")["db0"]["expires"] <= 16384


def test_an_async_client_serves_successive_loops_and_cleans_up_after_each(server, db):
    client, descriptors = redislock.AsyncClient(server.url), None

    async def main():
        async def hold_for_ever():
            async with client.lock("a", timeout=5):
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(hold_for_ever()) for _ in range(2)]
        while not (info := await client.inspect("a")) or not info.waiters:
            await asyncio.sleep(0.001)
        return tasks

    for _ in range(5):
        asyncio.run(main())  # which cancels the holder and the waiter
        assert leftovers(db) == []
        wait_for(lambda: len(db.client_list()) == 1)
        descriptors = descriptors or len(os.listdir("/dev/fd"))
        assert len(os.listdir("/dev/fd")) <= descriptors


def test_a_lease_is_lost_when_its_loop_ends(server):
    lease = asyncio.run(redislock.AsyncClient(server.url).lock("a").acquire())
    assert lease.lost
    with pytest.raises(LockLost, match=r"closed|loop"):
        asyncio.run(lease.release())


async def test_an_async_lease_can_be_released_from_another_loop(server, db):
    async with redislock.AsyncClient(server.url) as client:
        lease = await client.lock("a").acquire()
        await asyncio.to_thread(asyncio.run, lease.release())
        assert leftovers(db) == []


def test_a_lease_of_a_loop_that_is_not_running_fails_and_does_not_hang(server):
    with asyncio.Runner() as runner:
        lease = runner.run(redislock.AsyncClient(server.url).lock("a").acquire())
        with pytest.raises(redislock.LockError, match="not running"):
            asyncio.run(lease.release())


def test_release_from_a_signal_handler_that_has_interrupted_the_library(server, db):
    with redislock.Client(server.url) as client:
        lease = client.lock("a").acquire()
        with session_of(client).runtime.mutex:  # where the handler would find itself
            lease.release()
            with pytest.raises(redislock.LockError, match="signal"):
                client.lock("b").acquire()
        wait_for(lambda: leftovers(db) == [], 5)


async def test_a_distant_server_gets_a_bounded_number_of_connections(world, proxy, db):
    client, proxy.delay = world.client(proxy.url), 0.002

    async def work(name):
        for _ in range(40):
            async with client.lock(name):
                pass
        assert await client.lock(name, shared=True).try_acquire()
        await client.force_release(name)

    await world.gather([work(f"n{number}") for number in range(16)])
    await client.history()  # the force-releases are recorded on a connection of their own
    assert len(db.client_list()) - 1 == (3 if world.is_async else 6)
    assert leftovers(db) == []
