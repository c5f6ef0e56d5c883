"""What goes on record, what does not, and that the record is bounded."""

import getpass
import os
import random
import socket
import time
from datetime import timedelta

import pytest

from redislock import Deadlock, LockLost, LockUnavailable
from redislock.locks import globs, history
from redislock.testing import make_lost

from ..support.deployments import Independent, connect
from ..support.world import real, session_of
from ..transport.test_servers import documented_acl, user_url
from .test_takeover import QUICK, holder_of

WRITE = b"history:force-release"


async def recorded(world, client, kind, count=1):
    async def of_kind():
        events = [each for each in await client.history() if each.kind == kind]
        return events if len(events) >= count else None

    return await world.until(of_kind)


async def force(client, db, name="a"):
    db.set(f"lock:{name}", "redislock/1 x 1 token 7 web-1 nightly")
    assert await client.force_release(name)


async def test_a_force_release_and_the_loss_that_it_causes(world, other, db):
    client = await world.listening()
    await client.lock("a", label="nightly").acquire()
    where = (await other.inspect("a")).holders[0].where
    assert await other.force_release("a")
    (loss,), (forced,) = await recorded(world, other, "loss"), await recorded(world, other, "force-release")
    assert (forced.actor.host, forced.actor.pid) == (socket.gethostname(), os.getpid())
    assert getpass.getuser() in forced.actor.user and "tests/" in forced.actor.where
    assert forced.holder == loss.actor and (loss.actor.label, loss.actor.where) == ("nightly", where)
    assert (loss.name, loss.detail) == ("a", "it was force-released")
    assert forced.time == pytest.approx(db.time()[0], abs=5)
    assert [0 < db.ttl(key) <= history.KEPT_FOR for key in db.keys("*history*")] == [True, True]


async def test_ordinary_use_and_closing_are_no_event(world, client, other, db):
    async with client.lock("a"):
        waiter = world.spawn(other.lock("a").acquire())
        await world.queued(client, "a", 1)
    lease = await waiter
    assert not await client.force_release("a", "stale")
    await other.aclose()
    assert lease.lost and await client.history() == [] and not db.keys("*history*")


async def test_an_exit_records_a_loss_that_came_just_before_but_not_its_own(child, client):
    process = child("""
        client = world.client(url)
        await client.lock("kept").acquire()
        lease = await client.lock("a", ttl=0.1, renew=False).acquire()
        while not lease.lost:
            pass
    """)
    assert process.wait() == 0
    assert [(each.kind, each.name, each.actor.pid) for each in await client.history()] == [
        ("loss", "a", process.pid)
    ]


async def test_a_re_entered_lease_is_lost_once(world, client):
    with pytest.raises(LockLost):
        async with client.lock("a") as lease, client.lock("a", reentrant=True):
            make_lost(real(lease))
    assert len(await client.history()) == 1


async def test_a_takeover(world, child, client):
    holder = holder_of(child)
    holder.kill()
    await client.lock("a", takeover=QUICK, label="heir").acquire()
    (event,) = await client.history()
    assert (event.kind, event.actor.label, event.holder.pid) == ("takeover", "heir", holder.pid)


async def test_a_deadlock(world, client):
    async def take(first, second):
        try:
            async with client.lock(first, label=first):
                await world.until(client.lock(second).locked)
                async with client.lock(second):
                    return None
        except Deadlock:
            return second

    (name,) = filter(None, await world.gather([take("a", "b"), take("b", "a")]))
    (event,) = await client.history()
    assert (event.kind, event.name, event.holder.label) == ("deadlock", name, name)
    assert "waits for 'a'" in event.detail and "waits for 'b'" in event.detail


async def test_a_long_wait_is_on_record_once_while_it_lasts(world, client, other):
    async with client.lock("a", label="slow"):
        waiter = world.spawn(other.lock("a", ttl=0.3, label="patient").acquire())
        await recorded(world, client, "long-wait")
        await world.sleep(0.25)  # two more heartbeats
    await (await waiter).release()
    (event,) = await other.history()
    assert (event.actor.label, event.holder.label) == ("patient", "slow")


async def test_pattern_and_since(client, db):
    for name in ("job:1", "job:2", "other"):
        await force(client, db, name)
    assert [each.name for each in await client.history("job:*")] == ["job:1", "job:2"]
    (key,) = db.keys("*history*")
    db.zincrby(key, -7200e6, db.zrange(key, 0, 0)[0])
    db.zadd(key, dict.fromkeys([b"\xff", b"[]", b'{"name": 1}'], time.time() * 1e6))
    assert [each.name for each in await client.history(since=timedelta(hours=1))] == ["job:2", "other"]
    with pytest.raises(ValueError, match="since"):
        await client.history(since=-1)
    with pytest.raises(TypeError, match="pattern"):
        await client.history(None)


def test_patterns_match_as_in_redis(db):
    dice = random.Random(1)
    names = {"".join(dice.choices("abé*[]^\\\n", k=dice.randint(1, 3))) for _ in range(300)}
    db.mset(dict.fromkeys(names, 1))
    pieces = [*"ab**?é]^\\", "\\*", "[ab]", "[^a]", "[b-a]", "[\\]]", "[", "[]"]
    for pattern in ("".join(dice.choices(pieces, k=dice.randint(1, 4))) for _ in range(1000)):
        assert set(filter(globs.matcher(pattern), names)) == {key.decode() for key in db.keys(pattern)}, (
            pattern
        )
    assert not globs.matcher("*a" * 50 + "b")("a" * 1000)


async def test_another_librarys_value_is_not_recorded(client, db):
    db.set("lock:a", "secret")
    assert await client.force_release("a", "secret")
    (event,) = await client.history()
    assert event.holder is None and "secret" not in repr(event)


async def test_a_retry_records_once(world, proxy, db):
    client = world.client(proxy.url)
    proxy.lose_reply_to(WRITE)
    await force(client, db)
    assert len(await client.history()) == 1
    assert b"".join(proxy.requests).count(b'"host":"web-1"') == 3  # lost, sent again, and with its exact time


async def test_a_loss_in_an_outage_is_written_later_with_its_own_time(world, other, proxy):
    client = world.client(proxy.url)
    lease = await client.lock("a", ttl=0.3).acquire()
    proxy.go_down()
    await lease.wait_lost()
    lost_at = time.time()
    await world.sleep(0.4)
    assert await other.history() == []
    proxy.resume()
    (event,) = await recorded(world, other, "loss")
    assert event.time < lost_at + 0.2 and "renewed" in event.detail


async def test_a_storm_is_counted_and_pushes_out_no_force_release(world, client, other, db):
    await force(client, db)
    await client.lock("b").acquire()
    session = session_of(client)
    with session.runtime.mutex:
        (claim,) = session.claims.values()
        for _ in range(100_000):
            session.history.lost(claim, "a storm")
    await client.aclose()
    forced, *losses = await other.history()
    assert forced.kind == "force-release" and len(losses) < 500
    assert sum(1 + each.more for each in losses) == 100_000


async def test_the_oldest_give_way(client, db, monkeypatch):
    monkeypatch.setattr(history, "MOST_KEPT", 3)
    for name in "abcde":
        await force(client, db, name)
        names = [each.name for each in await client.history()]
    assert names == ["c", "d", "e"]


async def test_the_documented_rights_are_enough(world, server, db):
    client = world.client(user_url(server, *documented_acl()))
    assert await client.history() == []
    await force(client, db)
    assert len(await client.history()) == 1


@pytest.mark.parametrize("command", ["zadd", "zrem", "pexpire"])
async def test_a_missing_right_only_turns_it_off(world, server, db, caplog, command):
    client = world.client(user_url(server, *documented_acl(), f"-{command}"))
    for _ in range(2):
        await force(client, db)
        with pytest.raises(LockUnavailable, match=r"history, which is off.*ACL"):
            await client.history()
    assert caplog.text.count("history is off") == 1 and not db.keys("*history*")


async def test_on_a_quorum_each_event_shows_once_and_outlives_a_node(world):
    with Independent(3) as nodes:
        client, other = world.quorum(nodes.urls), world.quorum(nodes.urls)
        await client.lock("a").acquire()
        waiter = world.spawn(other.lock("a", ttl=0.3).acquire())
        await recorded(world, client, "long-wait")
        assert await other.force_release("a")
        await (await waiter).release()
        await world.until(lambda: all(len(connect(each).keys("*history*")) == 3 for each in nodes.servers))
        nodes.servers[0].kill()
        assert sorted(each.kind for each in await client.history()) == ["force-release", "long-wait", "loss"]
