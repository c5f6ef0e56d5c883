"""`lease.call`, and passing a lease on with `detach` and `adopt`."""

import pytest
import redis

from redislock import LockError, LockLost, LockUnavailable
from redislock.locks import scripts

from ..support.deployments import leftovers


@pytest.mark.parametrize("shared", [False, True])
async def test_call_runs_while_held_and_never_after(world, db, shared):
    client = await world.listening()
    lease = await client.lock("a", shared=shared).acquire()
    assert await lease.call("SET", "stock", 100) == b"OK"
    assert await lease.call("DECR", "stock") == 99
    assert await lease.call("GET", "nothing") is None
    assert await lease.call("MGET", "nothing", "stock") == [None, b"99"]
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        await lease.call("LPUSH", "stock", 1)
    db.delete("lock:a")
    assert lease.held  # as a stalled holder would believe
    with pytest.raises(LockLost):
        await lease.call("DECR", "stock")
    assert lease.lost and db.get("stock") == b"99"


async def test_call_decodes_as_the_users_client_does(world, server):
    async with world.client(world.redis.Redis.from_url(server.url, decode_responses=True)).lock("a") as lease:
        await lease.call("RPUSH", "list", "é", b"b", 1.5)
        assert await lease.call("LRANGE", "list", 0, -1) == ["é", "b", "1.5"]


@pytest.mark.parametrize("words", [(), ("SET", "a", None), ("SET", "a", True), ("SADD", "a", *range(7000))])
async def test_bad_commands(client, words):
    async with client.lock("a") as lease:
        with pytest.raises((TypeError, ValueError), match="command"):
            await lease.call(*words)


async def test_call_is_never_sent_twice(world, proxy, db):
    async with (await world.listening(proxy.url)).lock("a") as lease:
        await lease.call("INCR", "orders")
        proxy.lose_reply_to(scripts.CALL.sha)
        with pytest.raises(LockUnavailable, match="outcome unknown"):
            await lease.call("INCR", "orders")
    assert db.get("orders") == b"2"


@pytest.mark.parametrize("limit", [None, 2])
async def test_a_ticket_moves_the_lease_once(world, client, other, db, limit):
    if limit:
        await client.semaphore("a é", limit).acquire()
    lock = client.semaphore("a é", limit, label="web") if limit else client.lock("a é", label="wéb")
    async with lock as source:
        ticket = await source.detach(ttl=100)
        assert not source.held and not source.lost
    assert db.ttl("lock:a é") > 90 and await lock.try_acquire() is None
    adopted = await other.adopt(f" {ticket}\n", ttl=0.6, label="worker")
    assert adopted.fence > source.fence and adopted.token != source.token and adopted.name == "a é"
    with pytest.raises(LockLost, match="adopted"):
        await client.adopt(ticket)
    await world.sleep(1)
    assert adopted.held and (await client.inspect("a é")).holders[-1].label == "worker"
    await adopted.release()
    assert await lock.try_acquire()


async def test_a_ticket_that_nobody_adopts_expires_and_a_waiter_follows(world, client):
    other = await world.listening()
    lease = await client.lock("a").acquire()
    waiter = world.spawn(other.lock("a").acquire())
    await world.queued(client, "a", 1)
    ticket = await lease.detach(ttl=0.2)
    await world.until(waiter.done, 1)
    with pytest.raises(LockLost, match="expired"):
        await client.adopt(ticket)


async def test_lost_replies_to_detach_and_adopt(world, proxy, db):
    client = await world.listening(proxy.url)
    lease = await client.adopt(await (await client.lock("a").acquire()).detach())
    proxy.lose_reply_to(scripts.TRANSFER.sha)
    ticket = await lease.detach()
    proxy.lose_reply_to(scripts.TRANSFER.sha)
    await (await client.adopt(ticket)).release()
    assert leftovers(db) == []


async def test_detach_refuses_a_lease_that_is_lost_or_reentered(world, db):
    client = await world.listening()
    with pytest.raises(LockLost):
        async with client.lock("a") as lease:
            async with client.lock("a", reentrant=True) as inner:
                with pytest.raises(LockError, match="re-entered"):
                    await inner.detach()
            db.delete("lock:a")
            await lease.detach()


@pytest.mark.parametrize(
    "ticket", ["", "nonsense", "redislock1.", "redislock1.WzFd", "redislock2.e30=", None]
)
async def test_bad_tickets(client, ticket):
    with pytest.raises((TypeError, ValueError), match="ticket"):
        await client.adopt(ticket)


async def test_a_grant_pushed_late_does_not_undo_a_detach(world, proxy, other, db):
    client, blocker = await world.listening(proxy.url), await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a", ttl=3).acquire())
    await world.queued(other, "a", 1)
    proxy.hold("pushes")
    await blocker.release()
    lease = await waiter  # by its heartbeat
    proxy.hold_replies_from(scripts.TRANSFER.sha)  # which is NOSCRIPT
    detaching = world.spawn(lease.detach(ttl=60))
    await world.until(lambda: any(scripts.TRANSFER.sha in request for request in proxy.requests))
    proxy.resume("pushes")
    await world.sleep(0.1)
    proxy.resume()
    assert (await other.adopt(await detaching)).held
