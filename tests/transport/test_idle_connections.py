"""A connection that was dropped while it was idle costs a moment, and fails nothing."""

import pytest

from .network import ProxiedNodes, Table

IDLE = 0.3


@pytest.fixture
async def client(world, proxy):
    return await world.listening(proxy.url)


@pytest.fixture(params=["forgotten", "reset at its next use", "closed by the server"])
def drop(request, world, proxy, db):
    async def drop():
        await world.sleep(IDLE)
        if request.param == "closed by the server":
            assert db.client_kill_filter(_type="normal")
        else:
            proxy.forget(reset=request.param != "forgotten")

    return drop


only_forgotten = pytest.mark.parametrize("drop", ["forgotten"], indirect=True)


async def test_try_acquire(client, drop):
    await drop()
    assert (await client.lock("a").try_acquire()).held


async def test_call_runs_once(client, drop, db):
    lease = await client.lock("a").acquire()
    assert await lease.call("INCR", "count") == 1
    await drop()
    assert await lease.call("INCR", "count") == 2
    assert db.get("count") == b"2"


async def test_a_cache_read_is_a_hit(world, client, drop):
    table = Table(world, client)
    await table.read()
    await drop()
    assert (await table.read(), table.loads) == ("row", 1)


@only_forgotten
async def test_acquire_with_a_short_timeout(client, drop):
    await drop()
    assert (await client.lock("a").acquire(1)).held


@only_forgotten
async def test_a_busy_lock_is_busy(client, other, drop):
    await other.lock("a").acquire()
    await drop()
    assert await client.lock("a").try_acquire() is None


@only_forgotten
async def test_release_has_freed_the_lock_when_it_returns(client, drop, db):
    lease = await client.lock("a").acquire()
    await drop()
    await lease.release()
    assert not db.exists("lock:a")


async def test_try_acquire_on_a_quorum(world):
    with ProxiedNodes() as nodes:
        client = world.quorum(nodes.urls)
        await (await client.lock("a").acquire()).release()
        await world.sleep(IDLE)
        for proxy in nodes.proxies:
            proxy.forget()
        assert (await client.lock("a").try_acquire()).held
