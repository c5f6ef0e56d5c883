"""A latch on one server."""

import pickle

import pytest

import redislock
from redislock import LockError, LockTimeout, LockUnavailable

from ..support.world import real

CHANNEL = "lock:~rl{}latch:a"
SOON = 2  # well before a waiter would look again unasked


async def waiter_on(world, db, latch):
    job = world.spawn(latch.wait())
    await world.until(lambda: db.pubsub_numsub(CHANNEL)[0][1])
    return job


def scripts_run(db):
    return db.info("commandstats").get("cmdstat_evalsha", {}).get("calls", 0)


async def test_each_id_counts_once_and_it_stays_open(client, other):
    latch, twin = client.latch("a", 3), other.latch("a", 3)
    assert [await latch.arrive("count"), await twin.arrive("count"), await twin.arrive("é *")] == [2, 2, 1]
    with pytest.raises(LockTimeout, match=r"'a' has 2 of 3 arrivals; gave up after 0.05 s") as raised:
        await latch.wait(timeout=0.05)
    assert raised.value.name == "a"
    assert [await latch.arrive("third"), await latch.arrive("fourth")] == [0, 0]
    await twin.wait(timeout=0)


async def test_a_waiter_is_pushed_and_does_not_poll(world, client, other, db):
    job = await waiter_on(world, db, client.latch("a", 1))
    await world.sleep(0.35)
    before = scripts_run(db)
    await world.sleep(0.3)
    assert scripts_run(db) == before and not job.done()
    await other.latch("a", 1).arrive("x")
    await world.until(job.done, SOON)
    await job


async def test_an_opening_is_not_missed_across_a_reconnect(world, proxy, other, db):
    job = await waiter_on(world, db, world.client(proxy.url).latch("a", 1))
    await world.sleep(0.1)
    proxy.go_down()
    await other.latch("a", 1).arrive("x")
    proxy.resume()
    await world.until(job.done, SOON)
    await job


async def test_without_channels_a_waiter_polls(world, client, other, db):
    db.execute_command("ACL", "SETUSER", "default", "-@pubsub")
    job = world.spawn(client.latch("a", 1).wait())
    await world.until(lambda: scripts_run(db) > 3)
    await other.latch("a", 1).arrive("x")
    await world.until(job.done, SOON)
    await job


async def test_another_count_is_an_error_even_for_one_that_already_waits(world, client, other, db):
    wrong = client.latch("a", 2)
    job = await waiter_on(world, db, wrong)
    await other.latch("a", 3).arrive("x")
    await world.until(job.done, SOON)
    for call in (job, wrong.arrive("y")):
        with pytest.raises(LockError, match="'a' is in use with a count of 3, not 2"):
            await call
    assert await other.latch("a", 3).arrive("x") == 2


async def test_it_expires_after_the_longest_ttl_and_then_starts_again(client, db):
    with pytest.raises(LockTimeout):
        await client.latch("a", 2).wait(0)
    assert not db.keys()
    await client.latch("a", 2).arrive("x")
    await client.latch("a", 2, ttl=5).arrive("y")
    (key,) = db.keys()
    assert 86_000 < db.ttl(key) <= 86_400
    assert await client.lock("a").try_acquire()
    db.pexpire(key, 0)
    assert await client.latch("a", 2, ttl=5).arrive("x") == 1 and 0 < db.ttl(key) <= 5


async def test_a_lost_reply_counts_once(world, proxy):
    latch = world.client(proxy.url).latch("a", 3)
    await latch.arrive("x")
    proxy.lose_reply_to(b"latch:a")
    assert await latch.arrive("y") == 1


async def test_closing_the_client_fails_its_waiters(world, client, db):
    job = await waiter_on(world, db, client.latch("a", 1))
    await client.aclose()
    await world.until(job.done, SOON)
    with pytest.raises(LockUnavailable, match="closed"):
        await job


@pytest.mark.parametrize("world", ["async", "trio"], indirect=True)
async def test_a_cancelled_waiter_unsubscribes(world, client, db):
    job = await waiter_on(world, db, client.latch("a", 1))
    job.cancel()
    await world.until(job.done)
    await world.until(lambda: not db.pubsub_numsub(CHANNEL)[0][1], 4)


async def test_a_pickled_latch_is_the_same_latch(world):
    latch = world.client(prefix="app:").latch("a", 2)
    twin = world.adapt(pickle.loads(pickle.dumps(real(latch))))
    assert [await latch.arrive("x"), await twin.arrive("y")] == [1, 0]
    await world.adapt(real(twin)._client).aclose()


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda client: client.latch("", 1), ValueError, "latch's name"),
        (lambda client: client.latch("a", 0), ValueError, "count must be from 1 to 100,000"),
        (lambda client: client.latch("a", 1, ttl=None), TypeError, "ttl must be a number"),
        (lambda client: client.latch("a", 1, ttl=0), ValueError, "ttl must be from 1"),
        (lambda client: client.latch("a", 1).arrive(7), TypeError, "an id must be a string"),
        (lambda client: client.latch("a", 1).arrive(""), ValueError, "an id must be 1 to"),
        (lambda client: client.latch("a", 1).wait(-1), ValueError, "timeout must be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(server, db, use, error, words):
    with redislock.Client(server.url) as client, pytest.raises(error, match=words):
        use(client)
    assert not db.keys()
