"""A server crashes, and comes back empty or from a snapshot."""

import time

import pytest

import redislock
from redislock import LockLost, LockUnavailable
from redislock.api import toplevel
from redislock.testing import Server

from ..support.deployments import Independent, Replicated, connect, wait_for
from ..support.world import drive
from .network import Table, command
from .upsets import (
    GRACE,
    SLACK,
    SNAPSHOTS,
    bloom,
    crash,
    every_kind,
    hold_every_kind,
    is_stored,
    rivals,
    timed,
    try_all,
)


@pytest.fixture
def server():
    """It comes back empty unless the test saves."""
    with Server(*SNAPSHOTS) as server:
        yield server


async def test_holders_keep_their_locks_and_fences_and_waiters_go_on_waiting(world, server, client, other):
    leases = await hold_every_kind(client)
    waiters = [world.spawn(lock.acquire()) for lock in rivals(other)]
    for name in ("alone", "read", "permit", "second"):
        await world.queued(client, name, 1)
    await crash(world, server)
    assert await try_all(world, rivals(world.client())) == [None] * 4
    for lease, waiter in zip(leases, waiters, strict=True):
        assert lease.held and await is_stored(other, lease) and not waiter.done()
        await lease.release()
        successor = await waiter
        assert successor.fence > lease.fences[successor.name]


async def test_only_the_first_lock_after_a_restart_waits_and_it_is_never_busy(world, server):
    lease, took = await timed(world.client().lock("a").try_acquire())
    assert lease and took < GRACE / 2
    await crash(world, server)
    leases, took = await timed(try_all(world, every_kind(world.client())))
    assert all(leases) and GRACE / 2 < took < GRACE + SLACK
    lease, took = await timed(world.client().lock("b").try_acquire())
    assert lease and took < GRACE / 2


async def test_a_longer_grace_is_unavailable_to_a_shorter_timeout_and_zero_is_none(world, server):
    await crash(world, server)
    lease, took = await timed(world.client(restart_grace=0).lock("a").try_acquire())
    assert lease and took < GRACE / 2
    with pytest.raises(LockUnavailable, match="restart_grace"):
        await world.client(restart_grace=60).lock("b").try_acquire()
    assert not connect(server).exists("lock:b")


async def test_a_lease_is_used_during_a_long_grace(world, server, db):
    client = world.client(restart_grace=60)
    called, extended, released = [await client.lock(name).acquire() for name in "abc"]
    await crash(world, server)
    await released.release()
    assert await called.call("INCR", "count") == 1
    await extended.extend(100)
    assert db.ttl("lock:b") > 90 and not db.exists("lock:c") and not released.lost


@pytest.mark.parametrize("first", ["call", "extend", "release"])
async def test_the_first_request_after_a_restart_is_no_loss(world, server, proxy, db, first):
    client = await world.listening(proxy.url)
    lease = await client.lock("a").acquire()
    proxy.hold("pushes")
    await crash(world, server)
    await {"call": lambda: lease.call("PING"), "extend": lambda: lease.extend(60), "release": lease.release}[
        first
    ]()
    assert not lease.lost and db.exists("lock:a") == (first != "release")


@pytest.mark.parametrize("has_reconnected", [False, True])
async def test_a_ticket_made_during_the_grace_is_adopted(world, server, proxy, other, has_reconnected):
    lease = await (await world.listening(proxy.url)).lock("a").acquire()
    proxy.go_down()  # so that the client hears of nothing until the server is back
    await crash(world, server)
    proxy.resume()
    if has_reconnected:
        await lease.extend(60)
    adopted = await other.adopt(await lease.detach())
    assert adopted.fence > lease.fence and await is_stored(other, adopted)


async def test_a_hand_over_during_the_grace_gives_way_to_the_holder(world, server, proxy, other, db):
    lease = await (await world.listening(proxy.url, restart_grace=60)).lock("a").acquire()
    proxy.go_down()
    await crash(world, server)
    with pytest.raises(LockUnavailable):  # with which the grace begins
        await world.client(restart_grace=60).lock("b").try_acquire()
    # As a release would, to a waiter of a snapshot.
    db.set("lock:a", f"redislock/1 x {int(time.time() * 1e6) + 2000} ab-1 1 host ", px=60_000)
    proxy.resume()
    await lease.extend(60)
    assert await is_stored(other, lease)


@pytest.mark.parametrize("request_", ["call", "release"])
async def test_a_lost_reply_about_the_grace_is_no_loss(world, server, proxy, request_):
    lease = await (await world.listening(proxy.url)).lock("a").acquire()
    proxy.hold("pushes", "connections")  # the request could join one that had been refused, and fail with it
    proxy.lose_reply_to(b"KEPT_FOR_MS")  # server.lua
    proxy.cut()
    await crash(world, server)
    proxy.flow("connections")
    await (lease.call("PING") if request_ == "call" else lease.release())
    assert proxy.has_seen(b"KEPT_FOR_MS") and not lease.lost


async def test_a_ticket_does_not_wait_for_the_grace(world, server, db):
    lease = await world.client(restart_grace=60).lock("a").acquire()
    await crash(world, server)
    await lease.detach()
    assert b" ticket:" in db.get("lock:a")


async def test_a_lost_lease_is_not_written_back(world, server, client, other):
    kept, lost = await client.lock("kept").acquire(), await client.lock("lost").acquire()
    await other.force_release("lost")
    await world.until(lambda: lost.lost)
    await crash(world, server)
    await world.until(lambda: is_stored(other, kept), GRACE + SLACK)
    assert await other.inspect("lost") is None


async def test_of_two_leases_that_write_themselves_back_the_later_wins(world, server, proxy, other):
    deaf = await world.listening(proxy.url)
    earlier = await deaf.lock("a").acquire()
    proxy.go_down()
    await other.force_release("a")
    later = await other.lock("a").acquire()
    await crash(world, server)
    proxy.resume()
    await world.until(lambda: earlier.lost)
    await later.extend(60)
    assert await is_stored(other, later)


async def test_a_quorum_keeps_its_holder_when_most_nodes_restart(world):
    with Independent(3) as nodes:
        lease = await world.quorum(nodes.urls).lock("a").acquire()
        await world.until(lambda: all(connect(server).exists("lock:a") for server in nodes.servers))
        await crash(world, *nodes.servers[:2])
        other = world.quorum(nodes.urls)
        taken, free = await try_all(world, [other.lock("a"), other.lock("b")])
        assert taken is None and free
        await lease.extend(60)


async def test_a_promoted_replica_has_no_grace_and_keeps_its_cached_values(world):
    with Replicated() as pair:
        await Table(world, world.client(pair.url)).read()
        await world.until(lambda: connect(pair.replicas[0]).keys("*value:*"))  # no store waits for a replica
        pair.primary.kill()
        connect(pair.replicas[0]).replicaof("NO", "ONE")
        client = world.client(pair.replicas[0].url, restart_grace=60)
        assert await client.lock("a").try_acquire()
        assert await Table(world, client, "loaded again").read() == "row"


async def test_the_cache_does_not_wait_for_the_grace(world, server):
    await crash(world, server)
    table = Table(world, world.client(restart_grace=60))
    values, took = await timed(world.gather([table.read() for _ in range(5)]))
    assert values == ["row"] * 5 and await table.read() == "row"
    assert table.loads == 1 and took < GRACE


async def test_a_later_holder_wins_against_the_snapshots(world, server, client, other, db):
    earlier = await hold_every_kind(client)
    db.save()
    for lease in earlier:
        await lease.release()
    later = [await lock.acquire() for lock in rivals(other)]
    await crash(world, server)
    for lease in later:
        await lease.extend(60)
        assert await is_stored(client, lease)


async def test_a_ticket_that_was_used_after_the_snapshot_does_not_work_again(
    world, server, client, other, db
):
    ticket = await (await client.lock("a").acquire()).detach()
    db.save()
    adopted = await other.adopt(ticket)
    await crash(world, server)
    with pytest.raises(LockLost):
        await world.client().adopt(ticket)
    await adopted.extend(60)


@pytest.mark.parametrize("reader", ["old", "new"])
async def test_a_snapshots_cached_value_is_absent(world, server, client, db, reader):
    table = Table(world, client, "stale")
    await table.read()
    db.save()
    table.value = "fresh"
    await table.cache.invalidate("key")
    await crash(world, server)
    table = table if reader == "old" else Table(world, world.client(), "fresh")
    await world.until(lambda: is_stored_again(table), 5)


async def is_stored_again(table):
    """While it reconnects, a cache loads on every read."""
    loads = table.loads
    assert await table.read() == "fresh"
    return table.loads == loads


async def test_a_load_that_was_voided_after_the_snapshot_stores_nothing(world, server, client, other, db):
    begun, may_return = [], []

    async def load():
        begun.append(True)
        await world.until(lambda: may_return)
        return "stale"

    slow, table = Table(world, client).cache, Table(world, other, "fresh")
    job = world.spawn(slow.get_or_load("key", load if world.is_async else lambda: drive(load()), ttl=600))
    await world.until(lambda: begun)
    db.save()
    await table.cache.invalidate("key")
    await crash(world, server)
    await client.inspect("reconnected")
    may_return.append(True)
    await job
    assert await Table(world, world.client(), "fresh").read() == "fresh"


@pytest.mark.parametrize("reader", ["old", "new"])
async def test_a_snapshots_filter_turns_no_row_away_until_it_is_built_again(
    world, server, client, db, reader
):
    known, rows = bloom(world, client), [f"row:{n}" for n in range(100)]
    await known.build(list)
    db.save()
    await known.add_many(rows)
    await crash(world, server)
    client = client if reader == "old" else world.client()
    await client.inspect("reconnected")
    known = bloom(world, client)
    await known.add("another")
    assert all([await known.might_contain(row) for row in rows])
    await known.build(lambda: rows)
    assert not await known.might_contain("no such row")


def test_configure_sets_the_grace(server, monkeypatch):
    monkeypatch.setattr(toplevel, "_clients", {})
    server.kill(), server.start()
    redislock.configure(server.url, restart_grace=60)
    with pytest.raises(LockUnavailable, match="restart_grace"):
        redislock.lock("a").try_acquire()


def test_a_command_keeps_its_lock_through_a_restart(server):
    with command(server.url, "run", "job", "--", "sh", "-c", "echo $REDISLOCK_FENCE; cat") as process:
        fence = int(process.line())
        server.kill(), server.start()
        with redislock.Client(server.url) as client:
            assert client.lock("job").try_acquire() is None
            assert wait_for(lambda: client.inspect("job")).holders[0].fence == fence
        assert process.finish().status == 0


@pytest.mark.parametrize(("grace", "status"), [("0", 0), ("60", 69)])
def test_a_command_is_given_its_grace(server, grace, status):
    server.kill(), server.start()
    with command(
        server.url, "run", "job", "--timeout", "0", "--restart-grace", grace, "--", "true"
    ) as process:
        assert process.finish().status == status, process.err
