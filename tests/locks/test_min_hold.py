"""`min_hold` when its holder never releases, and when waiters leave during it."""

import time

import pytest

from redislock import LockLost, LockTimeout, LockUnavailable
from redislock.locks import scripts
from redislock.transport import Grace

from ..support.deployments import land_late, leftovers
from ..support.world import real


async def test_the_next_waiter_enters_on_time_when_the_first_has_timed_out(world, client):
    other, start = await world.listening(), time.monotonic()
    async with client.lock("a", min_hold=0.8):
        first = world.spawn(other.lock("a").acquire(0.5))
        await world.queued(client, "a", 1)
        second = world.spawn(other.lock("a").acquire(5))
        await world.queued(client, "a", 2)
    with pytest.raises(LockTimeout):
        await first
    await second
    assert 0.8 <= time.monotonic() - start < 3


async def test_each_resting_permit_is_taken_on_time(world, client):
    other, start, waiters = await world.listening(), time.monotonic(), []
    leases = [await client.semaphore("a", 2, min_hold=rest).acquire() for rest in (0.4, 0.6)]
    for count in (1, 2):
        waiters.append(world.spawn(other.semaphore("a", 2).acquire(5)))
        await world.queued(client, "a", count)
    for lease in leases:
        await lease.release()
    for waiter in waiters:
        await waiter
    assert 0.6 <= time.monotonic() - start < 3


async def test_it_is_in_redis_before_the_work_starts(world, client, other):
    """So it outlasts a holder that is killed, however the grant came."""
    limits, client = {"ttl": 5, "min_hold": 100}, await world.listening()
    async with other.lock("handed over"):
        waiter = world.spawn(client.lock("handed over", **limits).acquire())
        await world.queued(other, "handed over", 1)
    await waiter
    await client.lock("free", **limits).acquire()
    assert real(await client.lock("not renewed", renew=False, **limits).acquire()).remaining < 5
    for _ in range(2):
        await client.lock("read", shared=True, **limits).acquire()
        await client.semaphore("permits", 2, **limits).acquire()
    await client.lock_all(["one", "two"], **limits).acquire()
    await client.adopt(await (await other.lock("adopted").acquire()).detach(), **limits)
    async with client.lock("re-entered", ttl=5), client.lock("re-entered", reentrant=True, **limits):
        remaining = [(info.name, each.remaining) async for info in other.list() for each in info.holders]
    assert len(remaining) == 11
    assert [name for name, left in remaining if not 90 < left <= 100.1] == []


async def test_it_outlasts_max_hold(world, client, db):
    lease = await client.lock("a", min_hold=100, max_hold=0.3).acquire()
    await world.until(lambda: lease.lost, within=2)
    assert db.ttl("lock:a") > 90
    with pytest.raises(LockLost, match="max_hold"):
        await lease.release()
    assert db.ttl("lock:a") > 90


async def test_a_write_back_keeps_it(client, db):
    (claim,) = real(await client.lock("a", min_hold=100).acquire())._state.claims
    db.flushall()
    db.script_load(scripts.RESTORE.source)
    request, _ = claim.renewal(claim.deadline - 1, grace=Grace(1, 2**50))
    assert land_late(db, request.payload) == 1
    assert db.ttl("lock:a") > 60


async def test_an_attempt_that_cannot_store_it_leaves_nothing(world, client, db):
    db.execute_command("ACL", "SETUSER", "default", "-pexpire")
    with pytest.raises(LockUnavailable):
        await client.lock("a", min_hold=100).acquire()
    await world.until(lambda: leftovers(db) == [])
