"""Latches and rate limits with `Client()`, and with time that a test makes pass."""

import pytest

import redislock
from redislock import LockTimeout
from redislock.locks.session import TICK

from ..support.deployments import wait_for
from ..support.world import session_of


def test_those_made_before_configure_use_its_prefix(server, db):
    with redislock.Client() as client:
        latch, limit = client.latch("a", 2), client.rate_limit("b", 1, per=60)
        redislock.configure(server.url, prefix="shop:")
        assert latch.arrive("one") == 1 and limit.try_acquire()
        assert client.election("c").run(lambda _: db.exists("shop:c"))
    assert db.keys("shop:*latch:a") and db.keys("shop:*rate:b") and not db.keys("lock:*")


async def test_advance_moves_a_window_and_expires_a_latch(server, client):
    limit, latch = client.rate_limit("a", 2, per=60), client.latch("b", 1, ttl=50)
    await latch.arrive("one")
    assert await limit.try_acquire()
    server.advance(40)
    assert [await limit.try_acquire() for _ in range(2)] == [True, False]
    await latch.wait(0)
    server.advance(21)
    assert [await limit.try_acquire() for _ in range(2)] == [True, False]
    with pytest.raises(LockTimeout):
        await latch.wait(0)


def test_a_candidate_outlives_a_later_configure(server):
    redislock.configure(server.url)
    with redislock.Client() as client:
        first, terms = session_of(client), []

        def lead(lease):
            terms.append(lease)
            if len(terms) == 1:
                redislock.configure(server.url, ttl=20)
                lease.release()
                wait_for(lambda: first.closed)
                raise redislock.LockUnavailable("an outage")

        client.election("a").run(lead)
    assert len(terms) == 2


@pytest.mark.parametrize("kind", ["latch", "rate limit"])
async def test_a_wait_outlives_a_later_configure(world, server, other, kind):
    redislock.configure(server.url)
    client = world.client(...)
    latch, limit = client.latch("a", 1), client.rate_limit("b", 1, per=2.5 * TICK)
    await limit.acquire()
    first, wait = session_of(client), world.spawn(latch.wait() if kind == "latch" else limit.acquire())
    await world.sleep(0.3)
    redislock.configure(server.url, ttl=20)
    await world.sleep(1.5 * TICK)
    await other.latch("a", 1).arrive("one")
    await wait
    await world.until(lambda: first.closed)
