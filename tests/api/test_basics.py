"""Taking, inspecting and releasing a lock when nothing goes wrong."""

import os
import pickle
import socket
import time
from datetime import timedelta

import pytest

import redislock
from redislock import LockError, LockLost, LockTimeout

from ..support.deployments import leftovers


async def test_a_block_holds_the_lock_and_leaves_nothing(client, other, db):
    async with client.lock("product:10001") as lease:
        assert (lease.name, lease.held, lease.lost) == ("product:10001", True, False)
        assert 29 < lease.remaining < db.pttl("lock:product:10001") / 1000
        assert await other.lock("product:10001").try_acquire() is None
        assert await other.lock("product:10001").locked()
        lease.check()
    assert (lease.held, lease.lost, lease.remaining) == (False, False, 0)
    assert not await other.lock("product:10001").locked()
    assert leftovers(db) == []
    with pytest.raises(LockLost, match="released"):
        lease.check()


async def test_an_exception_in_the_body_releases(client, db):
    with pytest.raises(KeyError):
        async with client.lock("a"):
            raise KeyError
    assert leftovers(db) == []


async def test_a_second_release_does_nothing(client):
    first = await client.lock("a").acquire()
    await first.release()
    second = await client.lock("a").acquire()
    await first.release()
    assert (await client.inspect("a")).holders[0].token == second.token


async def test_release_on_the_lock_object_is_for_its_holder_only(world, client):
    lock = client.lock("a")
    lease = await lock.acquire()
    with pytest.raises(LockError, match="no lease"):
        await world.spawn(lock.release())
    assert lease.held
    await lock.release()
    assert not lease.held
    with pytest.raises(LockError, match="no lease"):
        await lock.release()


async def test_another_thread_or_task_may_release_a_lease(world, client, db):
    lease = await client.lock("a").acquire()
    await world.spawn(lease.release())
    assert leftovers(db) == []


async def test_many_workers_sharing_one_lock_object_lose_no_update(world, client, other, db):
    fences, total = [], 0

    async def work(lock):
        nonlocal total
        for _ in range(25):
            async with lock as lease:
                seen = total
                await world.sleep(0)
                total = seen + 1
                fences.append(lease.fence)

    await world.gather([work(lock) for lock in [client.lock("a"), other.lock("a")] * 4])
    assert total == 200
    assert fences == sorted(set(fences))
    assert leftovers(db) == []


async def test_timeout_names_the_holder_and_skips_the_body(client, other, db):
    await other.lock("a", label="nightly import").acquire()
    start = time.monotonic()
    with pytest.raises(LockTimeout, match=rf"'a' is held by pid {os.getpid()} .*nightly import"):
        async with client.lock("a", timeout=timedelta(milliseconds=500)):
            pytest.fail("the body ran")
    assert 0.5 <= time.monotonic() - start < 0.9
    assert leftovers(db) == [b"lock:a"]


async def test_acquire_can_override_the_timeout(world, client, other):
    lease = await other.lock("a").acquire()
    with pytest.raises(LockTimeout):
        await client.lock("a").acquire(timeout=0)
    waiter = world.spawn(client.lock("a", timeout=0).acquire(timeout=None))
    await world.queued(other, "a", 1)
    await lease.release()
    assert (await waiter).held


async def test_inspect_shows_the_holder_and_the_queue(world, client, other):
    assert await client.inspect("a") is None
    lease = await client.lock("a", label="first in", ttl=20).acquire()
    waiter = world.spawn(other.lock("a", label="second\nin").acquire())
    await world.queued(client, "a", 1)
    info = await other.inspect("a")
    (holder,) = info.holders
    assert (holder.token, holder.fence, holder.label) == (lease.token, lease.fence, "first in")
    assert (holder.host, holder.pid, holder.mode) == (socket.gethostname(), os.getpid(), "exclusive")
    assert 0 <= holder.held_for < 5 and 15 < holder.remaining <= 20
    assert [each.label for each in info.waiters] == ["second\nin"]
    await lease.release()
    await waiter


async def test_list_matches_names_and_treats_the_prefix_as_text(world, db):
    client, lookalike = world.client(prefix="a*[x]:"), world.client(prefix="abx:")
    await client.lock_all([f"job:{n}" for n in range(1000)]).acquire()
    await client.lock_all([f"user:{n}" for n in range(500)]).acquire()
    await lookalike.lock("job:other").acquire()
    assert len([info async for info in client.list()]) == 1500
    assert sorted([info.name async for info in client.list("job:9?")]) == [f"job:{n}" for n in range(90, 100)]


async def test_fences_rise_after_a_flush_and_when_the_clock_is_behind_the_counter(client, db):
    async def fence():
        async with client.lock("a") as lease:
            return lease.fence

    first = await fence()
    db.flushall()
    assert first < await fence() < 2**63
    (counter,) = db.keys()
    ahead = first + 3600 * 10**6
    db.set(counter, ahead)
    assert [await fence(), await fence()] == [ahead + 1, ahead + 2]
    assert db.ttl(counter) > 3600


@pytest.mark.parametrize(
    "kind", [LockError, LockTimeout, redislock.LockUnavailable, LockLost, redislock.Deadlock]
)
def test_errors_pickle(kind):
    copy = pickle.loads(pickle.dumps(kind("why")))
    assert (type(copy), str(copy)) == (kind, "why") and isinstance(copy, LockError)


async def test_a_foreign_lock_excludes_us_and_is_freed_only_by_its_exact_value(world, db):
    client = world.client(prefix="")
    db.set("a", "their token")
    db.hset("table", "field", 1)
    assert await client.lock("a").try_acquire() is None
    assert await client.lock("table").try_acquire() is None
    assert (await client.inspect("a")).holders[0].mode == "foreign"
    assert [info async for info in client.list()] == []
    assert not await client.force_release("a")
    assert not await client.force_release("a", "their")
    assert not await client.force_release("table", "")
    assert await client.force_release("a", "their token")
    assert leftovers(db) == [b"table"]


async def test_we_poll_behind_a_foreign_holder(world, client, db):
    db.set("lock:a", "theirs", ex=100)
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(client, "a", 1)
    db.delete("lock:a")
    await world.until(waiter.done, 2)
    assert (await waiter).held


async def test_a_newer_format_is_refused_and_left_alone(client, db):
    db.set("lock:a", "redislock/2 whatever")
    for attempt in (client.lock("a").acquire, lambda: client.inspect("a"), lambda: client.force_release("a")):
        with pytest.raises(LockError, match="newer format"):
            await attempt()
    assert [info.holders[0].mode async for info in client.list()] == ["newer"]
    assert leftovers(db) == [b"lock:a"]


async def test_a_damaged_record_reads_as_foreign(client, db):
    db.set("lock:a", "redislock/1 x 1 junk")
    assert [info.holders[0].mode async for info in client.list()] == ["foreign"]
    assert await client.force_release("a", "redislock/1 x 1 junk")


async def test_stats_count_what_happened(world, client):
    lease = await client.lock("a").acquire()
    await client.lock("a").try_acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.until(lambda: client.stats()["waited"])
    assert (client.stats()["held"], client.stats()["waiting"]) == (1, 1)
    await lease.release()
    await waiter
    await client.force_release("a")
    await world.until(lambda: client.stats()["lost"])
    expected = {"acquired": 2, "waited": 1, "timed_out": 1, "released": 1, "lost": 1, "held": 0, "waiting": 0}
    assert expected.items() <= client.stats().items()
