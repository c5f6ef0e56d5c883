"""`if_busy="skip"`."""

import math

import pytest

import redislock
from redislock import Deadlock, LockTimeout, LockUnavailable, current_lease

from ..support.world import drive, real

MAKERS = {
    "lock()": lambda _client, **options: redislock.lock("job:{n}", **options),
    "client.lock": lambda client, **options: client.lock("job:{n}", **options),
    "semaphore": lambda client, **options: client.semaphore("job:{n}", 1, **options),
    "lock_all": lambda client, **options: client.lock_all(["a", "job:{n}"], **options),
}


def decorated(world, lock, body):
    """`body` is an `async def`, and so is the result, in every world."""
    if world.is_async:
        return real(lock)(body)
    function = real(lock)(lambda n: drive(body(n)))

    async def call(n):
        return function(n)

    return call


async def holds(n):
    return current_lease().held


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
async def test_it_runs_when_free_and_returns_none_when_busy(world, client, other, make):
    job = decorated(world, make(client, if_busy="skip"), holds)
    lease = await other.lock("job:1").acquire()
    assert [await job(1), await job(2)] == [None, True]
    assert not (await other.inspect("job:1")).waiters and await other.inspect("a") is None
    await lease.release()
    assert await job(1) is True


async def test_with_a_timeout_it_waits_and_then_skips(world, client, other):
    lease = await other.lock("a").acquire()
    assert await decorated(world, client.lock("a", if_busy="skip", timeout=0.05), holds)(1) is None
    call = world.spawn(decorated(world, client.lock("a", if_busy="skip", timeout=30), holds)(1))
    await world.queued(other, "a", 1)
    await lease.release()
    assert await call is True


async def test_a_timeout_in_the_body_is_not_swallowed(world, client, other):
    async def body(n):
        await client.lock("b").acquire(0)

    await other.lock("b").acquire()
    with pytest.raises(LockTimeout, match="'b'"):
        await decorated(world, client.lock("a", if_busy="skip"), body)(1)
    assert not await other.lock("a").locked()


async def test_an_outage_is_not_busy(world, client, server):
    server.kill()
    with pytest.raises(LockUnavailable):
        await decorated(world, client.lock("a", if_busy="skip"), holds)(1)


async def test_the_callers_own_block_is_not_busy(world, client):
    async with client.lock("a"):
        with pytest.raises(Deadlock):
            await decorated(world, client.lock("a", if_busy="skip"), holds)(1)
        assert await decorated(world, client.lock("a", if_busy="skip", reentrant=True), holds)(1)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
async def test_misuse(make):
    client = redislock.Client()
    lock = make(client, if_busy="skip")
    with pytest.raises(TypeError, match="only on a decorator"), lock:
        pass
    with pytest.raises(TypeError, match="only on a decorator"):
        async with lock:
            pass
    with pytest.raises(TypeError, match="only on a decorator"):
        lock.acquire()
    for wrong in ("raise", None, True):
        with pytest.raises(ValueError, match='"wait" or "skip"'):
            make(client, if_busy=wrong)
    for endless in (None, math.inf):
        with pytest.raises(ValueError, match="never skip"):
            make(client, if_busy="skip", timeout=endless)
