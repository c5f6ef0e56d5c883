"""Several names at once."""

import pytest

from redislock import LockError, LockLost, LockTimeout
from redislock.locks.scripts import RELEASE

from ..support.deployments import leftovers


async def test_all_names_are_held_each_with_a_fence(client, db):
    async with client.lock_all(name for name in ["b", "a", "b"]) as lease:
        assert list(lease.fences) == ["a", "b"] and leftovers(db) == [b"lock:a", b"lock:b"]
        for refused in (lambda: lease.call("PING"), lease.detach):
            with pytest.raises(LockError, match="one name"):
                await refused()
        with pytest.raises(LockError, match="fences"):
            _ = lease.fence
        await lease.extend(100)
        assert db.ttl("lock:a") > 90 < db.ttl("lock:b")
    assert leftovers(db) == []


@pytest.mark.parametrize("names", ["abc", [], [str(n) for n in range(1001)], ["a", ""]])
async def test_bad_names(client, names):
    with pytest.raises((TypeError, ValueError), match="name"):
        client.lock_all(names)


@pytest.mark.parametrize("timeout", [0, 0.2])
async def test_a_failed_attempt_holds_nothing(client, other, db, timeout):
    await other.lock("m").acquire()
    with pytest.raises(LockTimeout, match="'m'"):
        await client.lock_all(["a", "m", "z"], timeout=timeout, min_hold=50).acquire()
    assert leftovers(db) == [b"lock:m"]


async def test_opposite_orders_both_progress(world, client, other, db):
    inside = set()

    async def work(owner, names):
        for _ in range(60):
            async with owner.lock_all(names, timeout=20):
                assert not inside & set(names)
                inside.update(names)
                await world.sleep(0)
                inside.difference_update(names)

    await world.gather(
        [
            work(client, ["x", "y"]),
            work(other, ["y", "x"]),
            work(other, ["z", "y", "w"]),
            work(client, ["z", "x"]),
        ]
    )
    assert leftovers(db) == []


async def test_partial_holds_are_renewed_and_no_later_name_is_held_meanwhile(world, client, other, db):
    lease = await other.lock("m").acquire()
    attempt = world.spawn(client.lock_all(["a", "m", "z"], ttl=0.6, renew=False).acquire())
    await world.queued(other, "m", 1)
    fence = (await other.inspect("a")).holders[0].fence
    await world.sleep(1.3)
    assert not db.exists("lock:z")
    await lease.release()
    assert (await attempt).fences["a"] == fence and (await attempt).remaining > 0.3


@pytest.mark.parametrize("how", ["forced", "deleted"])
async def test_a_name_lost_while_waiting_is_taken_again(world, other, db, how):
    client, told = await world.listening(), []
    lease = await other.lock("m").acquire()
    attempt = world.spawn(client.lock_all(["a", "m"], on_lost=told.append).acquire())
    await world.queued(other, "m", 1)
    await other.force_release("a") if how == "forced" else db.delete("lock:a")
    await world.sleep(0.06)
    await lease.release()
    assert (await attempt).fences["a"] == (await other.inspect("a")).holders[0].fence
    assert (await attempt).held and not told


async def test_losing_one_name_loses_the_lease_once_and_releases_the_rest(world, other, db):
    client, told = await world.listening(), []
    lease = await client.lock_all(["a", "b", "c"], on_lost=told.append).acquire()
    await other.force_release("a")
    await other.force_release("b")
    await world.until(lambda: told)
    assert db.exists("lock:c")
    with pytest.raises(LockLost, match="'a'"):
        await lease.release()
    assert leftovers(db) == [] and len(told) == 1


async def test_a_reentered_name_that_is_lost_during_a_roll_back_is_not_forgotten(world, proxy, other, db):
    client, blocker = await world.listening(proxy.url), await other.lock("c").acquire()

    async def interfere(outer):
        await world.queued(other, "c", 1)
        await other.force_release("b")
        await world.until(lambda: client.stats()["held"] == 1)
        proxy.hold_replies_from(RELEASE.sha)
        await blocker.release()
        await world.until(lambda: not db.exists("lock:c"))
        await other.force_release("a")
        await world.until(lambda: outer.lost)
        proxy.resume()

    with pytest.raises(LockLost):
        async with client.lock("a", cancel_on_lost=False) as outer:
            world.spawn(interfere(outer))
            await client.lock_all(["a", "b", "c"], reentrant=True).acquire()
            pytest.fail("it was granted a name that it had lost")
