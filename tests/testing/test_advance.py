"""`Server.advance` and `held_by_other`, on a real server and on fakeredis."""

import subprocess
import sys
from datetime import timedelta

import fakeredis
import pytest
import redis

import redislock
from redislock import LockLost, LockTimeout, LockUnavailable
from redislock.cache import AsyncCache, Cache
from redislock.testing import Server, held_by_other

from ..support.world import real


@pytest.fixture(scope="module")
def fake():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        server = Server()
    with server:
        assert server.kind == "fakeredis"
        yield server


@pytest.fixture(params=["real", "fake"])
def server(request):
    """The fake is shared, because it is slow to start."""
    if request.param == "real":
        with Server("--appendonly", "no") as server:
            yield server
    else:
        server = request.getfixturevalue("fake")
        with redis.Redis.from_url(server.url) as connection:
            connection.flushall()
        yield server


async def test_min_hold_runs_out_whether_its_lease_is_released_before_or_after(server, client):
    async with client.lock("before", min_hold=3600), client.lock("shared", min_hold=3600, shared=True):
        pass
    async with client.lock("after", min_hold=3600), client.lock("shared", min_hold=60, shared=True):
        server.advance(3000)
    locks = [client.lock(name) for name in ("before", "after", "shared")]
    assert [await lock.locked() for lock in locks] == [True] * 3
    server.advance(timedelta(minutes=10))
    assert all([await lock.try_acquire() for lock in locks])


async def test_a_renewed_lease_lasts_and_others_end_in_their_time(world, server, client, other):
    told = []
    renewed = await client.lock("renewed").acquire()
    capped = await client.lock("capped", max_hold=100, on_lost=told.append).acquire()
    fixed = await client.lock("fixed", ttl=100, renew=False).acquire()
    ticket = await (await client.lock("ticket").acquire()).detach(100)
    server.advance(90)
    assert capped.remaining < 10 and fixed.remaining < 10 and capped.held and fixed.held
    assert [await other.lock(name).locked() for name in ("capped", "fixed", "ticket")] == [True] * 3
    server.advance(11)
    assert capped.lost and fixed.lost
    assert [info.name async for info in other.list()] == ["renewed"]
    with pytest.raises(LockLost, match="max_hold"):
        capped.check()
    with pytest.raises(LockLost):
        await other.adopt(ticket)
    await world.until(lambda: told)
    await renewed.release()


async def test_waiters_keep_their_order_and_get_what_has_expired(world, server, client, other):
    lasting = await client.semaphore("a", 2).acquire()
    await client.semaphore("a", 2, ttl=600, renew=False).acquire()
    waiters = []
    for place in (1, 2):
        waiters.append(world.spawn(other.semaphore("a", 2, ttl=600, timeout=20).acquire()))
        await world.queued(client, "a", place)
    server.advance(601)
    await world.queued(client, "a", 1)
    assert (await waiters[0]).held and not waiters[1].done()
    await lasting.release()
    assert (await waiters[1]).held


async def test_cached_values_age_also_in_the_local_tier(world, server, client):
    cache = world.adapt((AsyncCache if world.is_async else Cache)(real(client), local_size=9, jitter=0))

    async def read(key, value, ttl=50):
        return await cache.get_or_load(key, lambda: value, ttl=ttl)

    async def is_local():
        return await read("k", 1) == 1 and real(cache)._guard()[0].local.get("k")

    await read("lasting", 1, None)
    await world.until(is_local)
    server.advance(30)
    assert await read("k", 2) == 1
    server.advance(21)
    assert [await read("k", 3), await read("lasting", 3, None)] == [3, 1]
    await cache.write("k", lambda: server.advance(100) or 4, ttl=50)
    assert await read("k", 5) == 4


def test_other_processes_and_databases(server):
    program = (
        "import redislock, sys; c = redislock.Client(sys.argv[1], ttl=600);"
        "c.lock('a').acquire(); print(flush=True); c.lock('a', timeout=60).acquire()"
    )
    url = server.url + "/3"
    with (
        redislock.Client(url) as client,
        subprocess.Popen([sys.executable, "-c", program, url], stdout=subprocess.PIPE) as child,
    ):
        child.stdout.readline()
        while not client.inspect("a").waiters:
            assert child.poll() is None
        server.advance(601)
        assert child.wait(10) == 0


def test_advance_refuses_what_it_cannot_do():
    with Server() as server:
        for wrong in (-1, float("nan"), "1"):
            with pytest.raises((TypeError, ValueError), match="seconds"):
                server.advance(wrong)
        server.kill()
        with pytest.raises(LockUnavailable, match="running server"):
            server.advance(1)


async def test_held_by_other(world, server):
    client = world.client(prefix="app:")
    async with held_by_other(real(client), "a"):
        server.advance(3600)
        assert redislock.current_lease() is None and await client.semaphore("a", 5).try_acquire() is None
        with pytest.raises(LockTimeout, match="held_by_other"):
            async with client.lock("a", timeout=0, reentrant=True):
                pass
    assert not await client.lock("a").locked()
    with held_by_other(real(client), "a", shared=True) as rival:
        async with client.lock("a", shared=True, timeout=0):
            pass
        waiter = world.spawn(client.lock("a").acquire())
        await world.queued(client, "a", 1)
        rival.release()
        assert (await waiter).held
    with held_by_other(real(client), "b"):
        assert await client.force_release("b")


async def test_held_by_other_with_an_in_memory_fake_and_with_a_mistake():
    client = redislock.AsyncClient(fakeredis.FakeAsyncRedis())
    with held_by_other(client, "a"):
        assert await client.lock("a").locked()
    with pytest.raises(TypeError, match="Client"):
        held_by_other("a", "b")
