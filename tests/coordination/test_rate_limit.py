"""A rate limit on one healthy server."""

import contextlib
import pickle
from datetime import timedelta

import pytest

import redislock
from redislock import LockTimeout, LockUnavailable

from ..support.deployments import land_late
from ..support.twins import outcome, returning
from ..support.world import real


def key_of(db, kind):
    return next(iter(db.keys(f"lock:~rl{{*}}{kind}:*")), "none")


def admissions(db):
    return [score / 1e6 for _, score in db.zrange(key_of(db, "rate"), 0, -1, withscores=True)]


def waiting(db):
    return db.zcount(key_of(db, "rate-queue"), 0, "+inf")


async def queue_up(world, db, coroutine):
    before, job = waiting(db), world.spawn(coroutine)
    await world.until(lambda: waiting(db) > before)
    return job


def make_room(db):
    db.zpopmin(key_of(db, "rate"))


async def test_clients_share_one_limit_and_names_do_not(client, other):
    limits = [each.rate_limit("a", 3, per=timedelta(minutes=1)) for each in (client, other)]
    assert [await limit.try_acquire() for limit in limits * 3] == [True] * 3 + [False] * 3
    assert await client.rate_limit("b", 1, per=60).try_acquire()


async def test_the_window_slides_and_a_waiter_gets_in_as_it_does(world, client, db):
    limit = client.rate_limit("a", 2, per=0.4)
    await limit.acquire()
    await world.sleep(0.15)
    await limit.acquire()
    first, second = admissions(db)
    await limit.acquire()
    await limit.acquire()
    third, fourth = admissions(db)[-2:]
    assert 0.4 <= third - first < 0.9 and 0.4 <= fourth - second < 0.9


async def test_with_room_it_is_one_request_and_no_subscription(world, proxy):
    limit = world.client(proxy.url).rate_limit("a", 10, per=60)
    await limit.acquire()
    proxy.requests.clear()
    async with limit:
        pass
    assert [chunk.count(b"EVAL") for chunk in proxy.requests if b"rate:a" in chunk] == [1]
    assert not proxy.has_seen(b"SUBSCRIBE")


async def test_a_timeout_says_when_to_retry_and_uses_up_nothing(client, db):
    limit = client.rate_limit("a", 1, per=60, timeout=0.05)
    await limit.acquire()
    before = admissions(db)
    with pytest.raises(LockTimeout, match=r"'a' of 1 in 60 s .* after 0.05 s") as raised:
        async with limit:
            pytest.fail("it got in")
    assert raised.value.name == "a" and 55 < raised.value.retry_after < 59.96
    assert admissions(db) == before and not waiting(db)


async def test_waiters_go_in_order_and_nobody_takes_their_room(world, client, other, db):
    limit, order = other.rate_limit("a", 1, per=60), []

    async def enter(number):
        await (client, other)[number % 2].rate_limit("a", 1, per=60).acquire()
        order.append(number)

    await limit.acquire()
    jobs = [await queue_up(world, db, enter(number)) for number in range(3)]
    with pytest.raises(LockTimeout) as raised:
        await limit.acquire(timeout=0)
    assert 230 < raised.value.retry_after < 240.001
    for job in jobs:
        make_room(db)
        assert not await limit.try_acquire()
        await world.until(job.done)
    assert order == [0, 1, 2] and not waiting(db)


async def test_a_waiter_whose_entry_was_lost_keeps_its_place(world, client, db):
    limit = client.rate_limit("a", 1, per=60)
    await limit.acquire()
    await queue_up(world, db, attempt(limit))
    before = db.zrangebyscore(queue := key_of(db, "rate-queue"), 0, "+inf", withscores=True)
    db.delete(queue)
    assert await world.until(lambda: db.zrangebyscore(queue, 0, "+inf", withscores=True)) == before


async def attempt(limit):
    with contextlib.suppress(LockUnavailable):  # as its client is closed
        await limit.acquire()


@pytest.mark.parametrize("world", ["async", "trio"], indirect=True)
@pytest.mark.parametrize("moment", ["in the queue", "admitted, but not yet told"])
async def test_a_cancelled_caller_uses_up_nothing(world, proxy, db, moment):
    limit = world.client(proxy.url).rate_limit("a", 1 if moment == "in the queue" else 2, per=60)
    await limit.acquire()
    before = admissions(db)
    if moment != "in the queue":
        proxy.hold("replies")
    job = world.spawn(limit.acquire())
    await world.until(lambda: waiting(db) or len(admissions(db)) == 2)
    job.cancel()
    await world.until(job.done)
    proxy.resume()
    await world.until(lambda: admissions(db) == before and not waiting(db), 1.5)


async def test_a_request_that_is_sent_twice_counts_once(world, proxy, db):
    limit = world.client(proxy.url).rate_limit("a", 2, per=60)
    await limit.acquire()
    proxy.requests.clear()
    proxy.lose_reply_to(b"rate:a")
    assert await limit.try_acquire()  # though its first copy took the last room
    copies = [chunk for chunk in proxy.requests if b"rate:a" in chunk]
    assert len(copies) == 2 and land_late(db, copies[0]) == 1
    assert len(admissions(db)) == 2


async def test_an_admission_that_was_long_on_its_way_is_dated_afresh(world, proxy, db):
    limit = world.client(proxy.url).rate_limit("a", 2, per=60)
    await limit.acquire()
    proxy.hold("replies")
    job = world.spawn(limit.try_acquire())
    _, dated = await world.until(lambda: len(admissions(db)) == 2 and admissions(db))
    await world.sleep(0.55)
    proxy.resume()
    assert await job and len(admissions(db)) == 2 and admissions(db)[1] > dated + 0.5


async def test_each_caller_keeps_its_own_rule_during_a_deploy(world, client, other):
    old, new = client.rate_limit("a", 70, per=60), other.rate_limit("a", 1000, per=0.01)
    await old.acquire()
    for _ in range(68):
        await new.acquire()
    await world.sleep(0.03)
    await new.acquire()  # it would trim the log, if it went by its own window
    assert not await old.try_acquire()
    assert await new.try_acquire()


async def test_every_key_expires_and_none_is_a_locks(world, client, db):
    limit = client.rate_limit("a", 1, per=60)
    await limit.acquire()
    await queue_up(world, db, attempt(limit))
    assert len(db.keys()) == 3 and all(0 < db.pttl(key) <= 61_001 for key in db.keys())  # noqa: SIM118
    assert [info async for info in client.list()] == []
    assert await client.lock("a").try_acquire()


async def test_a_crowd_of_dead_waiters_is_not_taken_for_a_full_window(client, db):
    limit = client.rate_limit("a", 2, per=60)
    await limit.acquire()
    queue = key_of(db, "rate").replace(b"rate:", b"rate-queue:")
    db.zadd(queue, {f"{n}": n for n in range(1, 351)} | {f"#{n}": -n for n in range(1, 351)})
    assert await limit.try_acquire() and not db.exists(queue)


async def test_closing_the_client_fails_its_waiters(world, client, db):
    limit = client.rate_limit("a", 1, per=60)
    await limit.acquire()
    job = await queue_up(world, db, limit.acquire())
    await client.aclose()
    for call in (job, limit.try_acquire()):
        with pytest.raises(LockUnavailable, match="closed"):
            await call


async def test_the_decorator_fills_in_the_name(world, client):
    limit = real(client).rate_limit("user:{user}", 1, per=60, timeout=0)

    def fetch(user):
        return user

    async def async_fetch(user):
        return user

    limited = limit(async_fetch if world.is_async else fetch)
    assert [await outcome(world, limited(user)) for user in (1, 2)] == [1, 2]
    with pytest.raises(LockTimeout, match="'user:1'"):
        await outcome(world, limited(user=1))
    with pytest.raises(TypeError, match="async def"):
        limit(fetch if world.is_async else async_fetch)
    with pytest.raises(ValueError, match="not one of the parameters"):
        limit(returning(world, 1))


async def test_a_body_that_raises_has_counted(client):
    limit = client.rate_limit("a", 1, per=60)
    with pytest.raises(KeyError):
        async with limit:
            raise KeyError
    assert not await limit.try_acquire()


async def test_a_pickled_limit_is_the_same_limit(world):
    limit = world.client(prefix="app:").rate_limit("a", 1, per=60, timeout=0)
    twin = world.adapt(pickle.loads(pickle.dumps(real(limit))))
    assert repr(real(twin)) == f"<{'Async' * world.is_async}RateLimit 'a', 1 in 60 s>"
    await limit.acquire()
    with pytest.raises(LockTimeout):
        await twin.acquire()
    await world.adapt(real(twin)._client).aclose()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"name": ""}, ValueError, "rate limit's name"),
        ({"name": "x~rl{1}"}, ValueError, "own keys"),
        ({"limit": 0}, ValueError, "limit must be from 1 to 1,000,000"),
        ({"limit": 1.5}, TypeError, "limit must be an integer"),
        ({"per": 0}, ValueError, "per must be from 0.001"),
        ({"per": float("nan")}, ValueError, "per must be"),
        ({"per": "minute"}, TypeError, "per must be a number of seconds"),
        ({"timeout": -1}, ValueError, "timeout must be"),
    ],
)
def test_bad_input_is_refused_at_once(server, change, error, words):
    with pytest.raises(error, match=words):
        redislock.Client(server.url).rate_limit(**{"name": "a", "limit": 1, "per": 1, **change})
