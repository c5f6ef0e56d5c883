"""A holder whose connection has gone is replaced long before its ttl, and no other holder is."""

import time

import pytest

from redislock import LockError, LockTimeout
from redislock.locks.takeover import Takeovers

from ..cli.test_doctor import restricted
from ..support.deployments import Cluster, Independent, Sentinel, connect, wait_for
from ..support.world import session_of
from ..transport.network import command
from ..transport.upsets import GRACE, SLACK, crash, timed

QUICK = 0.3
HOLDER = """
lease = await world.client(url).{lock}.acquire()
say(lease.token)
say(await lease.wait_lost())
"""


def holder_of(child, lock=f"lock('a', takeover={QUICK})", url=None):
    process = child(HOLDER.format(lock=lock), url)
    process.token = process.line()
    return process


async def test_a_killed_holder_is_replaced_after_that_time_and_not_before(world, child, client, other):
    holder = holder_of(child, "lock('a', takeover=1)")
    waiter = world.spawn(client.lock("a", takeover=1).acquire())
    await world.queued(other, "a", 1)
    killed_at = time.monotonic()
    holder.kill()
    await waiter
    assert 1 <= time.monotonic() - killed_at < 1.5 + SLACK


async def test_a_paused_holder_is_not_replaced(world, child, client):
    holder = holder_of(child)
    holder.freeze()
    with pytest.raises(LockTimeout) as busy:
        await client.lock("a", takeover=QUICK).acquire(3 * QUICK)
    assert busy.value.holders[0].token == holder.token


@pytest.mark.parametrize("lock", ["lock('a')", f"lock('a', takeover={QUICK}, min_hold=60)"])
async def test_one_that_did_not_agree_or_has_a_min_hold_is_not(child, client, lock):
    holder_of(child, lock).kill()
    with pytest.raises(LockTimeout):
        await client.lock("a", takeover=QUICK).acquire(3 * QUICK)


@pytest.mark.parametrize("lock", ["lock('a', shared=True, {})", "lock_all(['a', 'b'], {})"])
async def test_readers_and_several_names(child, client, lock):
    holder_of(child, lock.format(f"takeover={QUICK}")).kill()
    assert await client.lock_all(["a", "b"], takeover=QUICK).acquire(QUICK + SLACK)


async def test_only_the_dead_holder_of_a_semaphore_loses_its_permit(child, client, other):
    live = await other.semaphore("a", 2, takeover=QUICK).acquire()
    holder_of(child, f"semaphore('a', 2, takeover={QUICK})").kill()
    heir = await client.semaphore("a", 2, takeover=QUICK).acquire(QUICK + SLACK)
    assert [holder.token for holder in (await client.inspect("a")).holders] == [live.token, heir.token]


async def test_callers_that_only_try_take_over_between_them(world, child):
    holder_of(child).kill()
    assert not await world.client().lock("a", takeover=QUICK).try_acquire()
    await world.until(world.client().lock("a", takeover=QUICK).try_acquire, QUICK + SLACK)


async def test_a_holder_that_reconnects_keeps_its_lock_each_time(world, proxy, client, other, db):
    lease = await world.client(proxy.url).lock("a", takeover=1.5).acquire()
    waiter = world.spawn(client.lock("a", takeover=0.1).acquire())  # which looks often
    (key,) = db.keys("*presence:a")
    for _ in range(4):  # together they are gone for longer than `takeover`
        proxy.go_down()
        await world.until(lambda: not db.hvals(key)[0].endswith(b" 0"))
        await world.until(lambda: lease.remaining <= 1)
        await world.sleep(0.2)
        proxy.resume()
        await world.until(lambda: lease.remaining > 10 or lease.lost)
    assert lease.held and not waiter.done()
    await lease.release()
    await waiter


async def test_a_holder_that_cannot_reconnect_is_told_before_it_is_replaced(world, proxy, client):
    lease = await world.client(proxy.url).lock("a", takeover=QUICK).acquire()
    proxy.go_down()
    await client.lock("a", takeover=QUICK).acquire(QUICK + SLACK)
    assert lease.lost


async def test_renewals_do_not_make_up_for_a_subscription(world, proxy, client):
    lease = await world.client(proxy.url).lock("a", ttl=0.6, takeover=0.6).acquire()
    proxy.refusing = True
    proxy.cut(subscribers_only=True)
    await client.lock("a", takeover=QUICK).acquire(0.6 + SLACK)
    assert lease.lost


async def test_a_holder_that_no_push_can_reach_is_left_to_its_ttl(world, server, client):
    deaf = world.client(restricted(server, "resetchannels"))
    lease, took = await timed(deaf.lock("a", takeover=QUICK).acquire())
    with pytest.raises(LockTimeout):
        await client.lock("a", takeover=QUICK).acquire(3 * QUICK)
    assert lease.held and took < 1


async def test_the_documented_rights_are_enough(world, server, child):
    holder_of(child, url=(url := restricted(server))).kill()
    assert await world.client(url).lock("a", takeover=QUICK).acquire(QUICK + SLACK)


async def test_a_promoted_replica_does_not_take_the_old_primarys_subscribers_for_gone(world, pair):
    lease = await world.client(pair.url).lock("a", takeover=QUICK).acquire()
    replica = connect(pair.replica)
    wait_for(lambda: replica.keys("*presence:a"))
    replica.replicaof("NO", "ONE")
    with pytest.raises(LockTimeout):
        await world.client(pair.replica.url).lock("a", takeover=QUICK).acquire(3 * QUICK)
    assert lease.held


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_it_works_again_after_a_restart(world, server, child, client, db):
    holder = holder_of(child, "lock('a', takeover=1.5)")
    await crash(world, server)
    await world.until(lambda: db.keys("*presence:a"))
    holder.kill()
    assert await client.lock("a", takeover=1.5).acquire(GRACE + 2 + SLACK)


@pytest.mark.parametrize("kind", [Cluster, Sentinel])
async def test_on_other_topologies(world, child, kind):
    with kind() as deployment:
        holder_of(child, url=deployment.url).kill()
        assert await world.client(deployment.url).lock("a", takeover=QUICK).acquire(2 + QUICK + SLACK)


async def test_a_busy_name_keeps_few_entries_and_they_expire(client, db):
    for _ in range(50):
        async with client.lock("a", takeover=1):
            pass
    (key,) = db.keys("*presence:a")
    assert db.hlen(key) == 1 and 0 < db.ttl(key) <= 30


async def test_it_is_refused_by_a_quorum_and_when_too_short(world, client):
    with pytest.raises(ValueError, match=r"takeover must be from 0\.1"):
        client.lock("a", takeover=0.01)
    with Independent(3) as nodes, pytest.raises(LockError, match="takeover"):
        world.quorum(nodes.urls).lock("a", takeover=1)


def test_a_killed_command_is_replaced(server):
    words = "run", "job", "--takeover", "300ms", "--"
    with command(server.url, *words, "sh", "-c", "echo first; cat") as first:
        first.line()
        first.kill()
        with command(server.url, *words[:-1], "-w", "5", "--", "echo", "second") as second:
            assert (second.finish().status, second.out) == (0, "second\n")


def test_a_command_outlives_a_reconnection_but_not_a_long_gap(proxy, db):
    with command(proxy.url, "run", "job", "--takeover", "1.5", "--", "sh", "-c", "echo up; cat") as process:
        process.line()
        proxy.go_down()
        time.sleep(0.3)
        proxy.resume()
        wait_for(lambda: len(db.pubsub_channels()) == 1)
        time.sleep(1)
        assert process.poll() is None
        proxy.go_down()
        assert process.wait(1.5 + SLACK) == 76


async def test_a_holder_that_gives_up_its_subscription_is_left_to_its_ttl(world, server, client, monkeypatch):
    """It may subscribe, and learns only at its first ping that it may not publish."""
    monkeypatch.setattr("redislock.transport.subscriber.QUIET_TOO_LONG", 0.1)
    mute = world.client(restricted(server, "-publish"))
    lease = await mute.lock("a", takeover=QUICK).acquire()
    await world.until(lambda: not session_of(mute).servers.transports[0].shard(0).can_push)
    with pytest.raises(LockTimeout):
        await client.lock("a", takeover=QUICK).acquire(3 * QUICK)
    assert lease.held


async def test_a_signal_as_a_waiter_starts_to_look_does_not_stop_later_ones(child, client, monkeypatch):
    def interrupted(*_arguments):
        monkeypatch.undo()
        raise ZeroDivisionError

    holder_of(child).kill()
    monkeypatch.setattr(Takeovers, "_keep_looking", interrupted)
    with pytest.raises(ZeroDivisionError):
        await client.lock("a", takeover=QUICK).acquire()
    assert await client.lock("a", takeover=QUICK).acquire(QUICK + SLACK)
