"""Renewal, and the holder being told when its lease ends."""

import gc
import threading
import time

import pytest

from redislock import LockLost

from ..support.deployments import leftovers, wait_for
from ..support.world import is_listening, real, session_of


async def test_work_that_outlasts_the_lease_five_times_is_still_held(world, client, other):
    async with client.lock("a", ttl=0.6) as lease:
        assert await other.lock("a").try_acquire() is None
        await world.sleep(3)
        assert lease.held
        assert (await other.inspect("a")).holders[0].fence == lease.fence


async def test_a_lease_is_renewed_though_nobody_keeps_it_or_its_client(world, other):
    client = world.adapt(type(real(other))(world.server.url))
    await client.lock("a", ttl=0.6).acquire()
    del client
    gc.collect()
    await world.sleep(1.8)
    assert await other.force_release("a")


async def test_without_renewal_the_lease_ends_before_its_key(world, client, db):
    left_in_redis = []
    lease = await client.lock(
        "a", ttl=1, renew=False, on_lost=lambda _: left_in_redis.append(db.pttl("lock:a"))
    ).acquire()
    await world.until(lambda: left_in_redis)
    assert 0 < left_in_redis[0] < 100
    assert lease.lost
    with pytest.raises(LockLost, match="ttl ran out"):
        await lease.release()


async def test_a_lease_leaves_a_margin_for_drift_and_for_telling_its_holder(world):
    lease = await (await world.listening()).lock("a", ttl=1000).acquire()
    assert 980 < lease.remaining < 1000 * 0.99 - 0.05


@pytest.mark.parametrize("how", ["acquire", "lock_all", "extend"])
async def test_a_lease_counts_from_its_request_and_not_from_the_reply(world, proxy, db, how):
    client = await world.listening(proxy.url)
    lease = await client.lock("a", ttl=4).acquire()
    await lease.extend(4)  # which loads its script
    if how != "extend":
        await lease.release()
    proxy.delay = 0.25
    if how == "extend":
        await lease.extend(4)
    else:
        lease = await client.lock_all(["a", "b"] if how == "lock_all" else ["a"], ttl=4).acquire()
    assert db.pttl("lock:a") / 1000 > lease.remaining > 0


async def test_extend_lengthens_and_never_shortens(world, client, db):
    lease = await client.lock("a", ttl=0.6).acquire()
    await lease.extend(50)
    assert lease.remaining > 49.8
    await lease.extend(1)
    db.client_kill_filter(_type="pubsub")  # which makes it renew at once
    await world.sleep(0.5)
    assert 48 < lease.remaining < db.pttl("lock:a") / 1000


async def test_max_hold_ends_the_lease_whatever_extend_asks(world, client, other):
    start = time.monotonic()
    lease = await client.lock("a", ttl=0.6, max_hold=1.5).acquire()
    await lease.extend(100)
    successor = await other.lock("a", timeout=5).acquire()
    assert lease.lost and successor.held
    assert 1.5 <= time.monotonic() - start < 2.5
    with pytest.raises(LockLost, match="max_hold"):
        await lease.extend(1)


async def test_a_blocked_or_stopped_holder_sees_the_loss_at_its_first_look(world, child, db):
    holder = child("""
        lease = await world.client(url).lock("a", ttl=0.5).acquire()
        last = time.monotonic()
        say("held")
        while (moment := time.monotonic()) - last < 0.45:
            last = moment
            await world.sleep(0)
        say(lease.lost)
        await world.sleep(60)
    """)
    holder.line()
    holder.freeze()
    await world.until(lambda: not db.exists("lock:a"))
    await world.sleep(0.2)
    holder.thaw()
    assert holder.line() == "True"
    await world.sleep(0.3)
    assert leftovers(db) == []


async def test_a_silent_network_tells_the_holder_before_the_key_expires(world, proxy, db):
    left_in_redis = []
    client = await world.listening(proxy.url)
    lease = await client.lock("a", ttl=2, on_lost=lambda _: left_in_redis.append(db.pttl("lock:a"))).acquire()
    proxy.hold()
    await world.until(lambda: left_in_redis)
    assert left_in_redis[0] > 0 and lease.lost
    proxy.resume()
    await world.until(lambda: not db.exists("lock:a"))
    assert lease.lost and len(left_in_redis) == 1


async def test_each_holder_is_told_in_time_while_their_renewals_hang_together(world, proxy, db):
    client, left_in_redis = await world.listening(proxy.url), []

    def told(lease):
        left_in_redis.append(db.pttl(f"lock:{lease.name}"))

    for name, ttl in ("a", 0.6), ("b", 0.7):
        await client.lock(name, ttl=ttl, on_lost=told).acquire()
    proxy.hold()
    await world.until(lambda: len(left_in_redis) == 2)
    assert min(left_in_redis) > 0


@pytest.mark.parametrize("fault", ["go_down", "hold"])
async def test_the_lock_survives_an_outage_of_a_third_of_a_lease(world, proxy, fault):
    client = await world.listening(proxy.url)
    async with client.lock("a", ttl=1.8) as lease:
        await world.sleep(0.4)
        getattr(proxy, fault)()
        await world.sleep(0.6)
        proxy.resume()
        await world.sleep(1.2)
        assert lease.held


async def test_force_release_is_pushed_to_the_holder_and_wakes_the_next(world, other):
    client, told = await world.listening(), []
    lease = await client.lock("a", on_lost=told.append).acquire()
    waiter = world.spawn(other.lock("a").acquire())
    await world.queued(other, "a", 1)
    assert not await other.force_release("a", "some other token")
    assert await other.force_release("a", lease.token)
    await world.until(lambda: told, 0.1)
    assert told == [real(lease)]
    assert (await waiter).fence > lease.fence
    with pytest.raises(LockLost, match="force-released"):
        await lease.release()
    assert (await waiter).held and await other.lock("a").locked()


async def test_a_deleted_key_is_noticed_at_the_next_renewal(world, db):
    lease = await (await world.listening()).lock("a", ttl=3).acquire()
    db.delete("lock:a")
    await world.until(lambda: lease.lost, 1.5)
    assert leftovers(db) == []


async def test_a_deleted_key_is_reported_by_the_exit(world, db):
    client = await world.listening()
    with pytest.raises(LockLost, match="gone"):
        async with client.lock("a") as lease:
            db.delete("lock:a")
    assert lease.lost


@pytest.mark.parametrize("renew", [True, False])
async def test_without_a_grace_an_empty_restart_is_noticed_on_reconnecting(world, server, renew):
    client = await world.listening(restart_grace=0)
    lease = await client.lock("a", renew=renew).acquire()
    server.kill()
    server.start()
    await world.until(lambda: lease.lost, 2)
    assert (await client.lock("a").acquire()).fence > lease.fence


async def test_a_push_that_was_missed_while_the_grant_was_on_its_way_is_made_up_for(world, proxy, other, db):
    client = await world.listening(proxy.url)
    proxy.hold("replies")
    attempt = world.spawn(client.lock("a").acquire())
    await world.until(lambda: db.exists("lock:a"))
    proxy.refusing = True  # a new subscription would make it check in any case
    proxy.cut(subscribers_only=True)
    await world.until(lambda: not is_listening(client))
    assert await other.force_release("a")
    proxy.flow()
    lease = await attempt
    await world.until(lambda: lease.lost, 2)


async def test_a_recheck_does_not_extend_a_lease_that_does_not_renew(world, db):
    await (await world.listening()).lock("a", ttl=5, renew=False).acquire()
    await world.sleep(0.3)
    before = db.pttl("lock:a")
    db.client_kill_filter(_type="pubsub")
    await world.until(lambda: "cmdstat_pexpire" in db.info("commandstats") and db.pubsub_channels())
    assert db.pttl("lock:a") <= before


async def test_an_exception_from_the_body_wins_over_the_loss(world, client, other):
    with pytest.raises(KeyError):
        async with client.lock("a", cancel_on_lost=False) as lease:
            await other.force_release("a")
            await world.until(lambda: lease.lost)
            raise KeyError


async def test_a_stale_holder_leaving_a_shared_lock_object_leaves_the_next_untouched(world, client, other):
    lock, done = client.lock("a", cancel_on_lost=False), []

    async def successor():
        async with lock as lease:
            await world.until(lambda: done)
            return lease.held and await lock.locked()

    with pytest.raises(LockLost):
        async with lock as stale:
            job = world.spawn(successor())
            await other.force_release("a", stale.token)
            await world.until(lambda: stale.lost and client.stats()["acquired"] == 2)
    done.append(True)
    assert await job


async def test_a_callback_does_not_wait_for_the_clients_other_work(world):
    client, told = await world.listening(), []
    lease = await client.lock("a", ttl=0.5, renew=False, on_lost=told.append).acquire()
    runtime = session_of(client).runtime
    with runtime.mutex:
        wait_for(lambda: runtime.run_timers() and told, 3)
    assert told == [real(lease)]


async def test_a_slow_or_failing_callback_delays_no_renewal(world, client, other, caplog):
    finish, calls = threading.Event(), []

    def slow(lease):
        calls.append(lease)
        finish.wait(10)
        raise KeyError

    await client.lock("a", on_lost=slow).acquire()
    async with client.lock("b", ttl=0.6) as lease:
        await other.force_release("a")
        await world.sleep(1.5)
        assert lease.held and len(calls) == 1
    finish.set()
    await world.until(lambda: "callback raised" in caplog.text)
    caplog.clear()
