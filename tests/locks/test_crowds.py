"""No script's work grows with the number of waiters or sharers, and all of them are still served."""

import time

import pytest

from redislock.cache import protocol as cache
from redislock.locks import scripts
from redislock.locks.keys import Keyspace

from ..model.store import KEYS, LAPSES, LOCK, QUEUE, SHARERS, WAITERS

CROWD = 5000
MOST_COMMANDS = 4000  # fewer than one for each
A_HOLDER = "a-1 1 host load"


def enqueue(db, keys, mode, address, life=60_000, count=CROWD):
    """Puts a crowd at the end of a queue. Returns their owners."""
    seconds, micros = db.time()
    place, lapses = seconds * 10**6 + micros - count, seconds * 1000 + life
    place = max([place, *(int(last) + 1 for _, last in db.zrange(keys[0], -1, -1, withscores=True))])
    places = {f"b-{place + n} 1 host load": place + n for n in range(count)}
    db.zadd(keys[0], places)
    db.zadd(keys[1], dict.fromkeys(places, lapses))
    db.hset(keys[2], mapping={owner: f"{at} {lapses} {mode} 1 {address}" for owner, at in places.items()})
    return list(places)


def run(db, script, *arguments):
    db.config_resetstat()
    reply = db.eval(script.source, 10, *KEYS, "value", "failures", "stamps", "behind", *arguments)
    assert sum(each["calls"] for each in db.info("commandstats").values()) < MOST_COMMANDS
    return reply


def queue_of(name):
    stem = Keyspace("lock:").stem(Keyspace("lock:").keys(name).slot)
    return [b"%b%b:%b" % (stem, kind, name.encode()) for kind in (b"queue", b"lapses", b"waiters")]


@pytest.mark.parametrize(
    "crowd", [("r", "POLL "), ("x", "PUBLISH gone"), ("x", "POLL ", -5000)], ids=["readers", "dead", "lapsed"]
)
def test_work_on_a_queue_is_bounded(db, crowd):
    for script, *arguments in [
        (scripts.RELEASE, A_HOLDER, 0),
        (scripts.RELEASE, A_HOLDER, 1000),
        (scripts.FORCE_RELEASE, A_HOLDER, 0, "channel"),
        (scripts.TRANSFER, A_HOLDER, "a-2 1 host ", 1000),
        (scripts.ACQUIRE, "a-2 1 host ", "x", 1000, ""),
        (cache.FILL, A_HOLDER, 1, "failed", "KeyError", 1000),
    ]:
        db.flushall()
        db.set(LOCK, f"redislock/1 x 1 {A_HOLDER}", ex=60)
        enqueue(db, (QUEUE, LAPSES, WAITERS), *crowd)
        run(db, script, *arguments)


def test_work_on_expired_sharers_is_bounded(db):
    run(db, scripts.ACQUIRE, A_HOLDER, "r", 60_000, "")
    run(db, scripts.ACQUIRE, "a-2 1 host ", "r", 60_000, "")
    db.zadd(SHARERS, {f"b-{n}": 1 for n in range(CROWD)} | {f"#b-{n}": -1 - n for n in range(CROWD)})
    assert run(db, scripts.EXTEND, A_HOLDER, 60_000) == 1
    assert 2 < db.zcard(SHARERS) // 2 < CROWD
    assert run(db, scripts.RELEASE, A_HOLDER, 0) == run(db, scripts.RELEASE, "a-2 1 host ", 0) == 1
    assert not db.exists(LOCK, SHARERS)


def test_every_loader_is_woken_by_those_before_it(db):
    db.set(LOCK, f"redislock/1 x 1 {A_HOLDER}", ex=60)
    enqueue(db, (QUEUE, LAPSES, WAITERS), "x", "POLL ")
    run(db, cache.FILL, A_HOLDER, 1, "value", "rc1 v 0 1", 0)
    for _ in range(CROWD // 100):
        if record := db.get(LOCK):
            assert run(db, cache.CLAIM, record.split(b" ", 3)[3], "x", 1000, "2 POLL ", 0)[0] == b"value"
    assert not db.exists(LOCK, QUEUE)


def test_a_filter_gets_all_its_memory_at_once(db):
    """Each time that a string grows, Redis may copy it."""
    db.eval(cache.BLOOM.source, 1, "filter", "begin", "ab", b"rb1 b 1001 7 4 ab".ljust(64))
    assert db.strlen("filter") == 64 + 501


async def test_a_waiter_amid_the_dead_is_served_at_once(world, client, db):
    other = await world.listening(ttl=100)
    async with client.lock("a"):
        enqueue(db, queue_of("a"), "x", "PUBLISH gone", count=1000)
        waiter = world.spawn(other.lock("a").acquire(10))
        await world.until(lambda: db.zcard(queue_of("a")[0]) == 1001)
        enqueue(db, queue_of("a"), "x", "PUBLISH gone", count=1000)
        start = time.monotonic()
    await waiter
    assert time.monotonic() - start < 3


async def test_dead_waiters_do_not_make_a_free_lock_busy(client, db):
    enqueue(db, queue_of("a"), "x", "PUBLISH gone", count=1000)
    assert await client.lock("a").try_acquire()


async def test_a_crowd_of_readers_enters_in_order_with_no_help_from_the_writer(world, client, db):
    other = await world.listening(ttl=100)
    await client.lock("a").acquire()
    ahead = enqueue(db, queue_of("a"), "r", "POLL ", count=1000)
    last = world.spawn(other.lock("a", shared=True).acquire(10))
    await world.until(lambda: db.zcard(queue_of("a")[0]) == 1001)
    start = time.monotonic()
    await client.force_release("a")
    await last
    assert time.monotonic() - start < 3
    holders = sorted((await other.inspect("a")).holders, key=lambda holder: holder.fence)
    assert [holder.token for holder in holders[:-1]] == [owner.split()[0] for owner in ahead]
