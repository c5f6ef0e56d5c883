"""First come, first served, whatever happens to those ahead."""

import threading
import time

import pytest

from ..support.deployments import leftovers

WAITERS = """
    client = await world.listening(url)
    say("ready")
    await world.gather([client.lock("a", ttl={ttl}).acquire() for _ in range({count})])
"""


async def test_waiters_are_served_in_order_across_clients(world, client):
    clients, served, jobs = [await world.listening() for _ in range(3)], [], []

    async def visit(number):
        async with clients[number % 3].lock("a"):
            served.append(number)

    async with client.lock("a"):
        for number in range(12):
            jobs.append(world.spawn(visit(number)))
            await world.queued(client, "a", number + 1)
    for job in jobs:
        await job
    assert served == list(range(12))


async def test_a_thousand_waiters_outlast_the_socket_timeout_and_use_no_pool(world, other, db):
    earlier = set(threading.enumerate())  # other tests' clients may still be winding down
    own = world.redis.Redis.from_url(world.server.url, socket_timeout=0.2, max_connections=1)
    client, served = await world.listening(own), []

    async def visit():
        async with client.lock("a") as lease:
            served.append(lease.token)

    async with other.lock("a"):
        jobs = [world.spawn(visit()) for _ in range(1000)]
        await world.queued(other, "a", 1000)
        order = [waiter.token for waiter in (await other.inspect("a")).waiters]
        assert len(db.client_list()) <= 5
        assert sum(thread.name.startswith("redislock") for thread in {*threading.enumerate()} - earlier) <= 8
        await world.sleep(0.5)
    for job in jobs:
        await job
    assert served == order
    assert leftovers(db) == []


async def test_a_handover_is_pushed_and_nobody_polls(world, db):
    client, other = await world.listening(), await world.listening()
    lease = await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 1)
    db.config_resetstat()
    await world.sleep(0.3)
    await lease.release()
    await world.until(waiter.done, 2)  # its next heartbeat, which would also find the grant, is 10 s away
    assert (await waiter).held
    assert "cmdstat_zadd" not in db.info("commandstats")
    assert db.info("commandstats")["cmdstat_evalsha"]["calls"] == 1  # the release


async def test_a_live_waiter_keeps_its_place_for_many_ttls_and_logs_once(world, client, other, caplog):
    lease = await other.lock("a", label="slow job").acquire()
    first = world.spawn(client.lock("a", ttl=0.6).acquire())
    await world.queued(other, "a", 1)
    second = world.spawn(client.lock("a").acquire())
    await world.sleep(2)
    await lease.release()
    assert (await first).held and not second.done()
    assert sum("still waiting" in message and "slow job" in message for message in caplog.messages) == 1
    await (await first).release()
    await second


async def test_the_next_waiter_holds_within_a_ttl_of_the_holder_being_killed(world, child, client, db):
    holder = child("""
        await world.client(url).lock("a", ttl=1).acquire()
        say("held")
        await world.sleep(60)
    """)
    holder.line()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(client, "a", 1)
    holder.kill()
    killed = time.monotonic()
    await waiter
    assert time.monotonic() - killed < 1.1


async def test_killed_waiters_are_passed_over_at_once(world, child, client, other, db):
    lease = await other.lock("a").acquire()
    doomed = child(WAITERS.format(ttl=30, count=5))
    await world.queued(other, "a", 5)
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 6)
    await world.until(lambda: len(db.pubsub_channels()) == 3)
    doomed.kill()
    await world.until(lambda: len(db.pubsub_channels()) == 2)
    await lease.release()
    await world.until(waiter.done, 1)
    assert all(db.pttl(key) > 0 for key in db.scan_iter())


async def test_frozen_waiters_together_cost_at_most_twice_their_ttl(world, child, other):
    client = await world.listening()
    lease = await other.lock("a").acquire()
    frozen = child(WAITERS.format(ttl=1, count=8))
    await world.queued(other, "a", 8)
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 9)
    frozen.freeze()
    await lease.release()
    assert not waiter.done()
    await world.until(waiter.done, 2)


async def test_a_waiter_passed_over_while_reconnecting_keeps_its_place(world, proxy, other, db):
    away, steady = await world.listening(proxy.url), await world.listening()
    lease, jobs = await other.lock("a").acquire(), []
    for client in (away, steady, steady):
        jobs.append(world.spawn(client.lock("a").acquire()))
        await world.queued(other, "a", len(jobs))
    await world.until(lambda: len(db.pubsub_channels()) == 3)
    proxy.go_down()
    await world.until(lambda: len(db.pubsub_channels()) == 2)
    await lease.release()
    lease = await jobs[1]
    proxy.resume()
    await world.until(lambda: len(db.pubsub_channels()) == 3)  # or it could be passed over again
    await world.queued(other, "a", 2)
    await lease.release()
    lease = await jobs[0]
    assert not jobs[2].done()
    await lease.release()
    await jobs[2]


@pytest.mark.parametrize("push_is", ["never sent", "lost on the way"])
async def test_the_wake_up_connection_drops_as_the_lock_is_released(world, proxy, other, push_is):
    client = await world.listening(proxy.url)
    lease = await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 1)
    if push_is == "never sent":
        proxy.hold("requests")
        proxy.cut(subscribers_only=True)
    else:
        proxy.hold("pushes")
    await lease.release()
    proxy.cut(subscribers_only=True)
    proxy.resume()
    await world.until(waiter.done, 1)
    assert (await waiter).held


async def test_a_subscription_that_dies_silently_is_replaced(world, proxy, db):
    client = await world.listening(proxy.url)
    async with client.lock("a"):
        before = db.client_list("pubsub")[0]["id"]
        proxy.hold("pushes")
        await world.until(lambda: any(each["id"] != before for each in db.client_list("pubsub")))
        proxy.resume()


async def test_a_handed_over_lease_that_does_not_renew_gets_its_whole_ttl(world, other):
    client = await world.listening()
    lease = await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a", ttl=6, renew=False).acquire())
    await world.queued(other, "a", 1)
    await world.sleep(1)
    await lease.release()
    assert (await waiter).remaining > 5.4
