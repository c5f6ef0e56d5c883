"""What differs on trio. `pytest --trio` runs the async world's other tests there."""

import itertools
import subprocess
import sys
import threading
import time

import fakeredis
import pytest
import redis.asyncio
import trio
import trio.testing

import redislock
from redislock import LockLost, LockUnavailable
from redislock.cache import AsyncCache

from ..support.deployments import connect, leftovers, wait_for
from ..support.proxy import Proxy
from ..transport.network import PASSWORD, Credentials, TlsServer, add_user, own_client
from .test_cancellation import Stepped

on_trio = pytest.mark.parametrize("world", ["trio"], indirect=True)


def test_the_top_level_lock_excludes_and_decorates(redislock_server):
    total = 0

    @redislock.lock("a")
    async def add():
        nonlocal total
        seen = total
        await trio.sleep(0.001)
        total = seen + 1

    async def main():
        async with trio.open_nursery() as nursery, redislock.lock("a") as lease:
            for _ in range(10):
                nursery.start_soon(add)
            await trio.sleep(0.02)
            assert lease.held and total == 0

    trio.run(main)
    assert total == 10 and leftovers(connect(redislock_server)) == []


@on_trio
@pytest.mark.parametrize("when", ["as it suspends", "as it is woken"])
async def test_cancellation_at_every_await(world, db, when):
    client, other = await world.listening(), await world.listening()

    async def use():
        async with client.lock_all(["0", "a", "b"]):
            await trio.sleep(0.001)

    class Canceller(trio.abc.Instrument):
        def __init__(self, task, scope):
            self.task, self.scope = task, scope

        def before_task_step(self, task):
            if task is self.task:
                trio.lowlevel.remove_instrument(self)
                self.scope.cancel()

    async def guarded(nth, scope):
        later = Canceller(trio.lowlevel.current_task(), scope)
        cancel = scope.cancel if when == "as it suspends" else lambda: trio.lowlevel.add_instrument(later)
        with scope:
            await Stepped(use(), nth, lambda _: cancel())

    for nth in itertools.count():
        lease, scope = await other.lock("a").acquire(), trio.CancelScope()
        job = world.spawn(guarded(nth, scope))
        await world.until(lambda job=job: job.done() or db.keys("*queue*"))
        await lease.release()
        await job
        await world.until(lambda: leftovers(db) == [], 3)
        assert client.stats()["held"] == client.stats()["waiting"] == 0
        if not scope.cancel_called:
            break
    assert nth >= 4


@on_trio
async def test_cancellation_is_prompt_on_a_silent_network_and_undone_later(world, proxy, db):
    client = await world.listening(proxy.url)
    proxy.hold("replies")
    start = time.monotonic()
    with pytest.raises(trio.TooSlowError), trio.fail_after(0.05):
        await client.lock("a").acquire()
    assert time.monotonic() - start < 0.9
    proxy.resume()
    await world.until(lambda: leftovers(db) == [], 3)


@on_trio
async def test_a_loss_cancels_the_body_with_its_children_and_nothing_after_it(world, client, other):
    told = trio.Event()

    async def on_lost(_lease):
        await trio.sleep(0)
        told.set()

    with pytest.raises(LockLost, match=r"force-released|gone"):
        async with client.lock("a", on_lost=on_lost), trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            world.spawn(other.force_release("a"))
    with trio.fail_after(5):
        await told.wait()


@on_trio
async def test_without_cancel_on_lost_the_body_goes_on_and_may_end_in_another_task(world, client, other):
    lock = client.lock("a", cancel_on_lost=False)
    lease = await world.spawn(lock.__aenter__())
    await other.force_release("a")
    await world.until(lambda: lease.lost)
    with pytest.raises(LockLost):
        await lock.__aexit__(None, None, None)


@on_trio
async def test_an_outside_cancellation_wins_over_a_loss(world, client, other):
    with trio.CancelScope() as outside:
        async with client.lock("a"):
            world.spawn(other.force_release("a"))
            try:
                await trio.sleep_forever()
            finally:
                outside.cancel()
    assert outside.cancelled_caught


@on_trio
@pytest.mark.parametrize("mistake", ["raises", "takes no lease"])
async def test_a_faulty_on_lost_is_logged_and_does_not_end_the_run(world, client, other, caplog, mistake):
    async def raises(_lease):
        raise KeyError

    async def takes_no_lease(): ...

    await client.lock("a", on_lost=raises if mistake == "raises" else takes_no_lease).acquire()
    await other.force_release("a")
    await world.until(lambda: "a callback raised" in caplog.text)
    caplog.clear()
    assert await client.lock("a").try_acquire()


@on_trio
async def test_an_early_refresh_outlives_its_callers_scope(client, world, db):
    cache, rows, may_return = AsyncCache(client), iter(["old", "new"]), trio.Event()

    async def load():
        if (row := next(rows)) == "new":
            await may_return.wait()
        return row

    async def read():
        return await cache.get_or_load("k", load, ttl=100, refresh_early=20)

    await read()
    db.expire(*db.keys("*value:*"), 15)
    with trio.CancelScope() as scope:
        assert await read() == "old"
        scope.cancel()
    may_return.set()
    await world.until(lambda: db.ttl(*db.keys("*value:*")) > 80)
    assert await read() == "new"


@on_trio
@pytest.mark.parametrize("source", ["url", "client"])
async def test_tls(world, tmp_path, source):
    with TlsServer(tmp_path) as server:
        tap = Proxy(server.tls_port)
        login = {"username": "app", "password": PASSWORD, "db": 1}
        own = own_client(world, tap.port, ssl=True, ssl_ca_certs=server.authority, **login)
        try:
            async with world.client(own if source == "client" else server.url_through(tap)).lock("a"):
                assert connect(server, db=1).exists("lock:a") and not tap.has_seen(PASSWORD.encode())
        finally:
            tap.close()


class AsyncOnlyCredentials(redis.CredentialProvider):
    async def get_credentials_async(self):
        return "app", PASSWORD


@on_trio
async def test_a_credential_provider_needs_its_blocking_method(world, server):
    add_user(server)
    async with world.client(own_client(world, server.port, credential_provider=Credentials())).lock("a"):
        assert "app" in {each["user"] for each in connect(server).client_list()}
    client = world.client(own_client(world, server.port, credential_provider=AsyncOnlyCredentials()))
    with pytest.raises(LockUnavailable, match="get_credentials"):
        await client.lock("a").try_acquire()


@on_trio
async def test_fakeredis(world):
    data = fakeredis.FakeServer()
    async with world.client(fakeredis.FakeAsyncRedis(server=data)).lock("a") as lease:
        assert lease.token.encode() in fakeredis.FakeRedis(server=data).get("lock:a")


def test_successive_runs_leave_no_thread_or_connection(server, db):
    client, before = redislock.AsyncClient(server.url), set(threading.enumerate())

    async def on_lost(_lease):
        await trio.sleep(0)

    async def use(name):
        async with client.lock("a"):
            return await client.lock(name, on_lost=on_lost).acquire()  # still held as the run ends

    assert all(trio.run(use, f"kept:{n}").lost for n in range(10))
    wait_for(lambda: set(threading.enumerate()) <= before and len(db.client_list()) == 1, 5)


def test_a_generator_that_trio_finalizes_leaves_no_thread_and_no_crash(server):
    client, before, kept = redislock.AsyncClient(server.url), set(threading.enumerate()), []

    async def generator():
        try:
            yield
        finally:
            with pytest.raises(RuntimeError):
                await client.lock("a").acquire()
            kept.clear()

    async def main():
        kept.append(generator())
        await anext(kept[0])

    trio.run(main)
    assert not kept
    wait_for(lambda: set(threading.enumerate()) <= before, 5)


def test_a_closed_client_leaves_no_task(server):
    def tasks():
        return trio.lowlevel.current_statistics().tasks_living

    async def main():
        before = tasks()
        async with redislock.AsyncClient(server.url) as client, client.lock("a"):
            assert tasks() > before
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert tasks() == before

    trio.run(main)


def test_an_idle_client_does_not_make_a_mock_clock_jump(server):
    async def main():
        async with redislock.AsyncClient(server.url) as client, client.lock("a"):
            await trio.sleep(60)
        return trio.current_time()

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == 60


def test_asyncio_does_not_import_trio(server):
    program = """
import asyncio, sys, redislock, redislock.cache
async def main():
    async with redislock.AsyncClient(sys.argv[1]) as client, client.lock("a"):
        await redislock.cache.AsyncCache(client).get_or_load("k", lambda: asyncio.sleep(0), ttl=1)
asyncio.run(main())
print("trio" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program, server.url], text=True) == "False\n"
