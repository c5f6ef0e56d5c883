"""Readers and semaphores."""

import time

import pytest

from redislock import LockError, LockLost, LockTimeout

from ..support.deployments import land_late, leftovers


async def test_readers_share_and_exclude_a_writer(client, other, db):
    readers = [await each.lock("a", shared=True).acquire() for each in (client, other, client)]
    assert [holder.fence for holder in (await other.inspect("a")).holders] == [r.fence for r in readers]
    for reader in readers:
        assert await other.lock("a").try_acquire() is None
        await reader.release()
    assert leftovers(db) == []
    await other.lock("a").acquire()
    assert await client.lock("a", shared=True).try_acquire() is None


async def test_a_writer_gets_its_turn_among_readers_that_overlap_without_end(world, client, other):
    stop, inside = [], set()

    async def read():
        while not stop:
            async with client.lock("a", shared=True) as lease:
                inside.add(lease.token)
                await world.sleep(0.02)
                inside.remove(lease.token)

    jobs = [world.spawn(read()) for _ in range(5)]
    await world.until(lambda: len(inside) == 5)
    async with other.lock("a", timeout=2):
        await world.sleep(0.05)
        assert not inside
    stop.append(True)
    for job in jobs:
        await job


async def test_adjacent_readers_are_admitted_together(world, client, other):
    lease, jobs = await other.lock("a").acquire(), []
    for shared in (True, True, True, False, True):
        jobs.append(world.spawn(client.lock("a", shared=shared).acquire()))
        await world.queued(other, "a", len(jobs))
    await lease.release()
    info = await other.inspect("a")
    assert (len(info.holders), [waiter.mode for waiter in info.waiters]) == (3, ["exclusive", "shared"])
    for job in jobs:
        await (await job).release()


async def test_readers_behind_a_writer_that_gives_up_are_let_in(world, client, other):
    await other.lock("a", shared=True).acquire()
    writer = world.spawn(client.lock("a", timeout=0.5).acquire())
    await world.queued(other, "a", 1)
    assert await other.lock("a", shared=True).try_acquire() is None
    reader = world.spawn(other.lock("a", shared=True).acquire())
    with pytest.raises(LockTimeout):
        await writer
    await world.until(reader.done, 1)


async def test_each_reader_has_its_own_expiry(world, client, other, db):
    long = await client.lock("a", shared=True, ttl=30).acquire()
    dead = await client.lock("a", shared=True, ttl=0.3, renew=False).acquire()
    renewing = await client.lock("a", shared=True, ttl=0.6).acquire()
    await world.sleep(1.3)
    assert dead.lost and long.held and renewing.held
    assert [holder.token for holder in (await other.inspect("a")).holders] == [long.token, renewing.token]
    await long.release()
    assert 0 < db.pttl("lock:a") <= 600


async def test_a_writer_follows_a_dead_reader_that_outlives_a_longer_lease(world, client, other):
    long = await client.lock("a", shared=True).acquire()
    await client.lock("a", shared=True, ttl=0.5, renew=False).acquire()
    writer = world.spawn(other.lock("a").acquire())
    await world.queued(other, "a", 1)
    await long.release()
    await world.until(writer.done, 1)


async def test_a_semaphore_is_full_but_never_over_its_limit(world, client, other, db):
    inside, sizes = set(), []

    async def work(semaphore):
        for _ in range(10):
            async with semaphore as lease:
                inside.add(lease.token)
                sizes.append(len(inside))
                await world.sleep(0.003)
                inside.remove(lease.token)

    await world.gather([work(each.semaphore("a", 3)) for each in [client, other] * 5])
    assert max(sizes) == 3
    assert leftovers(db) == []


async def test_a_lapsed_permit_goes_to_a_waiter_and_cannot_be_released(client, other):
    await client.semaphore("a", 2).acquire()
    lapsed = await client.semaphore("a", 2, ttl=0.3, renew=False).acquire()
    await other.semaphore("a", 2, timeout=1).acquire()
    with pytest.raises(LockLost):
        await lapsed.release()
    assert await other.semaphore("a", 2).try_acquire() is None


async def test_different_limits_are_a_clear_error(client, other):
    await client.semaphore("a", 2).acquire()
    with pytest.raises(LockError, match="semaphore of 2, not as a semaphore of 3"):
        await other.semaphore("a", 3).acquire()
    with pytest.raises(LockError, match="not as a read lock"):
        await other.lock("a", shared=True).try_acquire()


@pytest.mark.parametrize("limit", [0, -1, 1.5, "2", True, None])
async def test_bad_limits(client, limit):
    with pytest.raises((TypeError, ValueError), match="limit"):
        client.semaphore("a", limit)


async def test_force_release_of_one_sharer_or_all(world, other, db):
    client = await world.listening()
    leases = [await client.lock("a", shared=True).acquire() for _ in range(450)]
    assert [holder.token for holder in (await other.inspect("a")).holders] == [each.token for each in leases]
    await other.force_release("a", leases[300].token)
    await world.until(lambda: leases[300].lost, 1)
    assert sum(lease.lost for lease in leases) == 1
    await other.force_release("a")
    await world.until(lambda: all(lease.lost for lease in leases), 2)
    assert leftovers(db) == []


async def test_deleting_the_key_ends_every_sharer_for_good(world, client, other, db):
    old = [await client.semaphore("a", 2).acquire() for _ in range(2)]
    db.delete("lock:a")
    for _ in range(2):
        await other.semaphore("a", 2, timeout=0).acquire()
    for lease in old:
        with pytest.raises(LockLost):
            await lease.extend(5)


async def test_min_hold_runs_a_job_once_on_three_hosts(world):
    runs = []

    async def host(delay):
        await world.sleep(delay)
        if lease := await world.client().lock("job", min_hold=3).try_acquire():
            runs.append(delay)
            await world.sleep(0.2)
            await lease.release()
            assert not lease.held

    await world.gather([host(delay) for delay in (0, 0.5, 1)])
    assert runs == [0]


@pytest.mark.parametrize("shared", [False, True])
async def test_a_waiter_follows_as_min_hold_ends(world, client, shared):
    other, start = await world.listening(), time.monotonic()
    async with client.lock("a", min_hold=0.6, shared=shared):
        waiter = world.spawn(other.lock("a").acquire())
        await world.queued(client, "a", 1)
    await waiter
    assert 0.6 <= time.monotonic() - start < 1.2


async def test_a_late_renewal_cannot_stretch_min_hold(world, proxy, db):
    client = await world.listening(proxy.url)
    async with client.lock("a", min_hold=2) as lease:
        await lease.extend(100)
        renewal = proxy.requests[-1]
    assert land_late(db, renewal) == 0
    assert 0 < db.pttl("lock:a") <= 2000
    with pytest.raises(LockTimeout, match="min_hold"):
        await client.lock("a").acquire(0)


async def test_work_longer_than_min_hold_frees_the_lock_at_once(world, client, db):
    async with client.lock("a", min_hold=0.05):
        await world.sleep(0.06)
    assert leftovers(db) == []
