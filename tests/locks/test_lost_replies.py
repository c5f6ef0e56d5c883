"""Replies that never come, or come too late."""

import time

import pytest

from redislock import LockTimeout
from redislock.locks import scripts

from ..support.deployments import land_late, leftovers
from ..support.world import session_of


async def test_a_lost_acquire_reply_gives_one_hold_and_one_fence(world, proxy, db):
    client = await world.listening(proxy.url)
    db.config_resetstat()
    proxy.lose_reply_to(scripts.ACQUIRE.sha)
    async with client.lock("a", timeout=0) as lease:
        assert (await client.inspect("a")).holders[0].fence == lease.fence
        assert db.info("commandstats")["cmdstat_set"]["calls"] == 2  # the lock and its counter, once
    assert sum(scripts.ACQUIRE.sha in request and b"lock:a\r" in request for request in proxy.requests) == 2
    assert leftovers(db) == []


async def test_a_lost_release_reply_is_no_loss_and_spares_the_successor(world, proxy):
    client = await world.listening(proxy.url)
    async with client.lock("a") as lease:
        waiter = world.spawn(client.lock("a").acquire())  # which would have learned from that reply
        await world.queued(client, "a", 1)
        proxy.lose_reply_to(scripts.RELEASE.sha)
    assert not lease.lost
    await world.until(waiter.done, 2)
    assert (await client.inspect("a")).holders[0].token == (await waiter).token


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_a_handover_in_the_reply_to_a_cancelled_release_still_reaches_its_waiter(world, proxy, db):
    client = await world.listening(proxy.url)
    lease = await client.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())  # of the same client, so nothing is pushed to it
    await world.queued(client, "a", 1)
    proxy.hold("replies")
    releasing = world.spawn(lease.release())
    await world.until(lambda: not db.keys("*queue*"))
    releasing.cancel()
    proxy.resume()
    await world.until(lambda: waiter.done() and releasing.done(), 2)
    assert releasing.cancelled() and (await waiter).fence > lease.fence


async def test_a_release_that_begins_in_time_and_lands_after_the_expiry_is_no_loss(world, proxy, db):
    lease = await (await world.listening(proxy.url)).lock("a", ttl=2, renew=False).acquire()
    await world.until(lambda: lease.remaining < 0.35)  # so that the reply comes before it is given up on
    proxy.hold("requests")
    releasing = world.spawn(lease.release())
    await world.until(lambda: not db.exists("lock:a"))
    proxy.resume()
    await releasing
    assert not lease.lost


async def test_an_acquire_that_was_sent_twice_is_undone_though_it_was_told_busy(world, proxy, db):
    client, fences = await world.listening(proxy.url), []

    def land_the_first_copy(reply):
        if b"busy" in reply:
            db.delete("lock:a")
            fences.append(land_late(db, next(each for each in proxy.requests if b"lock:a\r" in each)))
        return reply

    db.set("lock:a", "another library's")
    proxy.rewrite = land_the_first_copy
    proxy.lose_reply_to(scripts.ACQUIRE.sha)
    assert await client.lock("a").try_acquire() is None
    assert fences[0] > 0
    await world.until(lambda: leftovers(db) == [], 2)


async def test_a_lost_force_release_reply_spares_the_successor(world, proxy, client):
    operator = world.client(proxy.url)
    await client.lock("warm").acquire()
    await operator.force_release("warm")
    await client.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(client, "a", 1)
    proxy.lose_reply_to(scripts.FORCE_RELEASE.sha)
    assert await operator.force_release("a")
    assert (await operator.inspect("a")).holders[0].token == (await waiter).token


async def test_a_winning_reply_read_after_its_lease_is_not_returned(world, proxy, other, db):
    client = await world.listening(proxy.url)
    proxy.hold("replies")
    attempt = world.spawn(client.lock("a", ttl=0.1, timeout=0.6).acquire())
    await world.until(lambda: db.exists("lock:a"))
    await other.lock("a").acquire()
    proxy.resume()
    with pytest.raises(LockTimeout):
        await attempt


async def test_a_pushed_grant_read_after_its_lease_is_not_returned(world, child, other, db):
    lease = await other.lock("a").acquire()
    waiter = child("""
        client = await world.listening(url)
        say((await client.lock("a", ttl=0.6).acquire()).fence)
    """)
    await world.queued(other, "a", 1)
    waiter.freeze()
    await lease.release()
    assert (await other.inspect("a")).holders[0].pid == waiter.pid
    lease = await other.lock("a").acquire()
    waiter.thaw()
    await world.queued(other, "a", 1)
    await lease.release()
    assert int(waiter.line()) > lease.fence


async def test_a_grant_forced_away_before_its_reply_is_read_is_not_returned(world, proxy, other, db):
    client = await world.listening(proxy.url)
    proxy.hold("replies")
    attempt = world.spawn(client.lock("a", timeout=0).acquire())
    await world.until(lambda: db.exists("lock:a"))
    await other.force_release("a")
    await other.lock("a").acquire()
    await world.until(lambda: any(claim.revoked for claim in session_of(client).claims.values()))
    proxy.resume()
    with pytest.raises(LockTimeout):
        await attempt


async def test_a_grant_that_nobody_waits_for_is_given_back(world, proxy, other, db):
    client = await world.listening(proxy.url)
    lease = await other.lock("a").acquire()
    with pytest.raises(LockTimeout):
        await client.lock("a", timeout=0.1).acquire()
    heartbeat = next(request for request in proxy.requests if b"lock:a\r" in request)
    land_late(db, heartbeat)  # after its sender has left
    await world.queued(other, "a", 1)
    await lease.release()
    await world.until(lambda: leftovers(db) == [], 2)


@pytest.mark.parametrize("fault", ["go_down", "hold"])
async def test_an_exit_during_an_outage_logs_returns_and_releases_later(world, proxy, db, caplog, fault):
    client = await world.listening(proxy.url)
    async with client.lock("a") as lease:
        getattr(proxy, fault)()
        start = time.monotonic()
    assert time.monotonic() - start < 2 and not lease.lost
    assert "cannot release lock 'a'" in caplog.text
    proxy.resume()
    await world.until(lambda: leftovers(db) == [], 5)


async def test_a_grant_that_is_pushed_late_does_not_race_its_holders_release(world, proxy, other):
    """A second release could land first, on another connection, and the holder's own would report a loss."""
    client, holder = await world.listening(proxy.url), await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a", ttl=3).acquire())
    await world.queued(other, "a", 1)
    proxy.hold("pushes")
    await holder.release()
    lease = await waiter  # by its next heartbeat
    proxy.requests.clear()
    proxy.hold("replies")
    releasing = world.spawn(lease.release())
    await world.until(lambda: proxy.has_seen(scripts.RELEASE.sha))
    proxy.flow("pushes")
    await world.sleep(0.1)
    proxy.resume()
    await releasing
    await client.inspect("a")
    assert b"".join(proxy.requests).count(scripts.RELEASE.sha) == 1
