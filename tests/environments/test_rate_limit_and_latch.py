"""Rate limits and latches through kills, pauses, restarts and failovers."""

import signal
import time

import pytest

from redislock import LockTimeout, LockUnavailable

from ..coordination.test_rate_limit import admissions, make_room, waiting
from ..coordination.test_rate_limit_and_latch_servers import exercise
from ..support.deployments import Sentinel, connect


async def test_processes_keep_the_limit_through_a_kill_and_a_restart(world, server, child, db):
    body = """
        limit = world.client(url, restart_grace=1).rate_limit("a", 4, per=0.8)
        while True:
            await limit.acquire()
            say(time.monotonic())
    """
    workers = [child(body) for _ in range(3)]
    times = [float(worker.line()) for worker in workers]
    workers[0].kill()
    await world.until(lambda: waiting(db) >= 2)
    server.kill()
    server.start()
    restarted = time.monotonic()
    for worker in workers[1:]:
        while sum(at > restarted for at in times) < 6 or times[-1] < restarted + 2:
            times.append(float(worker.line()))
        times.append(float(worker.line()))
    for worker in workers:
        assert worker is workers[0] or worker.poll() is None
        worker.kill()
        times += map(float, worker.stdout.read().split())
    times.sort()
    # A worker reads its clock a little after Redis has.
    assert min(later - earlier for earlier, later in zip(times, times[4:], strict=False)) > 0.6


@pytest.mark.parametrize("fate", ["kill", "freeze"])
async def test_a_waiter_that_stops_uses_up_nothing_and_cannot_crowd_a_later_window(
    world, client, child, db, fate
):
    limit = client.rate_limit("a", 1, per=60)
    await limit.acquire()
    waiter = child('await world.client(url).rate_limit("a", 1, per=60).acquire(); say("in")')
    await world.until(lambda: waiting(db))
    getattr(waiter, fate)()
    await world.sleep(0.05)  # for a request that was on its way
    make_room(db)
    assert not await limit.try_acquire()
    await limit.acquire(timeout=4)
    if fate == "freeze":
        waiter.thaw()
        await world.until(lambda: waiting(db))
        assert len(admissions(db)) == 1
        make_room(db)
        assert waiter.line() == "in"


async def test_ctrl_c_gives_a_waiters_place_back_at_once(world, client, child, db):
    await client.rate_limit("a", 1, per=60).acquire()
    waiter = child('await world.client(url).rate_limit("a", 1, per=60).acquire()')
    await world.until(lambda: waiting(db))
    waiter.send_signal(signal.SIGINT)
    await world.until(lambda: not waiting(db), 1.5)
    assert "KeyboardInterrupt" in waiter.stderr.read()


async def test_a_latch_across_processes_a_kill_and_a_restart(world, server, child, client, db):
    body = """
        latch = world.client(url).latch("a", 3)
        say(await latch.arrive({!r}))
        await latch.wait(30)
        say("open")
    """
    survivor, victim = child(body.format("x")), child(body.format("y"))
    assert {survivor.line(), victim.line()} == {"1", "2"}
    victim.kill()
    latch = client.latch("a", 3)
    assert await latch.arrive("x") == 1  # the dead one still counts
    server.kill()
    server.start()
    assert [await latch.arrive(id) for id in "zx"] == [2, 1] and survivor.poll() is None
    assert child(body.format("y")).line() == "0"
    assert survivor.line() == "open"


async def test_nothing_counts_until_the_replica_has_it(world, pair):
    client = world.client(pair.url, replicas=1, ttl=0.3)
    limit, latch, db = client.rate_limit("a", 5, per=60), client.latch("a", 1), connect(pair.primary)
    await limit.acquire()
    pair.link.hold()
    for call in (limit.try_acquire(), latch.arrive("x"), latch.wait(0)):
        with pytest.raises(LockUnavailable, match="0 of 1 replicas"):
            await call
    await world.until(lambda: len(admissions(db)) == 1)
    pair.link.resume()
    await latch.wait(5)


async def test_a_sentinel_failover_loses_neither(world):
    with Sentinel() as deployment:
        client = world.client(deployment.url)
        await exercise(world, client, world.client(deployment.url), "other")
        limit, latch = client.rate_limit("a", 2, per=600), client.latch("a", 2)
        await limit.acquire()
        await latch.arrive("x")
        job = world.spawn(world.client(deployment.url).latch("a", 2).wait(40))
        deployment.primary.kill()
        await limit.acquire(timeout=30)
        with pytest.raises(LockTimeout):
            await limit.acquire(timeout=0.1)
        assert await latch.arrive("y") == 0
        await job
        await world.close()
