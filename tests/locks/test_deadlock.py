"""Cycles of waits. Each member takes its first lock, waits for all the others to, and asks for its second."""

import contextlib
import time

import pytest

from redislock import Deadlock, LockLost, LockTimeout
from redislock.locks.deadlock import vigil

from ..cli.test_doctor import restricted
from ..support.deployments import Cluster, Sentinel, leftovers
from ..support.twins import cache_of
from ..support.world import drive
from ..transport.upsets import SLACK

LOOKS_TAKE = 0.7  # with `quick`: several looks


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("redislock.locks.line.FIRST_LOOK", 0.1)
    monkeypatch.setattr(vigil, "LOOK_EVERY", 0.1)
    monkeypatch.setattr(vigil, "SECOND_LOOK", 0.02)


class Ring:
    def __init__(self, world, size):
        self.world, self.size, self.holding = world, size, []

    async def member(self, first, second):
        try:
            async with first:
                await self.ready()
                async with second:
                    return "done"
        except (Deadlock, LockTimeout, LockLost) as error:
            return error

    async def ready(self):
        self.holding.append(True)
        await self.world.until(lambda: len(self.holding) >= self.size)


async def outcomes(world, *pairs):
    ring = Ring(world, len(pairs))
    return await world.gather([ring.member(*pair) for pair in pairs])


def kinds(results):
    return sorted(each if isinstance(each, str) else type(each).__name__ for each in results)


MEMBER = """
import redis
client, db = world.client(url), redis.Redis.from_url({meeting!r})
try:
    async with client.lock({first!r}):
        db.incr("holding")
        await world.until(lambda: int(db.get("holding")) == 3)
        say("asking")
        async with client.lock({second!r}):
            say("done")
except redislock.Deadlock as error:
    say(repr(str(error)))
"""


@pytest.mark.parametrize("kind", [None, Cluster])
async def test_one_of_three_processes_gives_way_within_3_s(world, server, child, kind):
    with kind() if kind else contextlib.nullcontext(server) as deployment:
        members = [
            child(MEMBER.format(meeting=server.url, first=first, second=second), deployment.url)
            for first, second in ("ab", "bc", "ca")
        ]
        assert [member.line() for member in members] == ["asking"] * 3
        began = time.monotonic()
        error, *rest = sorted(member.line() for member in members)
        assert rest == ["done", "done"] and 1 <= time.monotonic() - began + 0.3 < 3 + SLACK
        assert all(f"pid {member.pid} on" in error for member in members)
        assert all(f"waits for '{name}'" in error for name in "abc") and error.count(" at '") == 6


@pytest.mark.parametrize("size", [2, 40])
async def test_threads_or_tasks_in_a_cycle_of_any_length(world, client, db, quick, size):
    pairs = [(client.lock(f"n{n}"), client.lock(f"n{(n + 1) % size}")) for n in range(size)]
    assert kinds(await outcomes(world, *pairs)) == ["Deadlock"] + ["done"] * (size - 1)
    await world.until(lambda: not [key for key in leftovers(db) if b"history" not in key])


async def test_under_sentinel_and_across_prefixes(world, quick):
    with Sentinel() as deployment:
        one, two = (world.client(deployment.url, prefix=prefix) for prefix in ("one:", "two:"))
        results = await outcomes(world, (one.lock("a"), two.lock("a")), (two.lock("a"), one.lock("a")))
        assert kinds(results) == ["Deadlock", "done"]


@pytest.mark.parametrize("rules", [(), ("-hrandfield",)], ids=["today", "0.1"])
async def test_the_documented_rights_are_enough(world, server, quick, rules):
    client = world.client(restricted(server, *rules))
    results = await outcomes(
        world, (client.lock("a"), client.lock("b")), (client.lock("b"), client.lock("a"))
    )
    assert kinds(results) == ["Deadlock", "done"]


async def test_the_one_writer_gives_way_and_not_each_of_its_readers(world, client):
    ring = Ring(world, 4)

    async def reader():
        async with client.lock("a", shared=True):
            await ring.ready()
            await world.queued(client, "a", 1)  # so that the writer is not the latest
            async with client.lock("b"):
                return "done"

    results = await world.gather(
        [ring.member(client.lock("b"), client.lock("a")), reader(), reader(), reader()]
    )
    assert isinstance(results[0], Deadlock) and results[1:] == ["done"] * 3


@pytest.mark.parametrize(
    ("timeout", "expected"), [(None, ["Deadlock", "done"]), (LOOKS_TAKE, ["done", "done"])]
)
async def test_a_reader_behind_a_writer_that_holds_nothing(world, client, quick, timeout, expected):
    ring = Ring(world, 3)
    members = [
        world.spawn(ring.member(client.lock("a", shared=True), client.lock("b"))),
        world.spawn(ring.member(client.lock("b"), client.lock("a", shared=True))),
    ]

    async def write():
        with contextlib.suppress(LockTimeout):
            await (await client.lock("a").acquire(timeout)).release()

    await world.until(lambda: len(ring.holding) == 2)
    writer = world.spawn(write())
    await world.queued(client, "a", 1)
    await ring.ready()
    assert kinds([await member for member in members]) == expected
    await writer


async def test_a_semaphore_is_stuck_only_when_all_its_holders_are(world, client, other, quick):
    def pairs():
        return (client.semaphore("a", 2), client.lock("b")), (client.lock("b"), client.semaphore("a", 2))

    bystander = await other.semaphore("a", 2).acquire()
    job = world.spawn(outcomes(world, *pairs()))
    await world.sleep(LOOKS_TAKE)
    await bystander.release()
    assert await job == ["done", "done"]
    assert kinds(await outcomes(world, pairs()[0], *pairs())) == ["Deadlock", "done", "done"]


async def test_through_lock_all(world, client, quick):
    async def both():
        await world.until(lambda: client.inspect("b"))
        async with client.lock_all(["a", "b"]):
            return "done"

    async def backwards():
        async with client.lock("b"):
            await world.queued(client, "b", 1)
            async with client.lock("a"):
                return "done"

    async def caught(member):
        try:
            return await member
        except Deadlock as error:
            return error

    assert kinds(await world.gather([caught(both()), caught(backwards())])) == ["Deadlock", "done"]


@pytest.mark.parametrize("processes", [1, 2])
async def test_through_cache_loaders(world, client, other, processes):
    ring, caches = Ring(world, 2), [cache_of(world, client), cache_of(world, other)]

    def loader(coroutine):
        return coroutine if world.is_async else lambda: drive(coroutine())

    async def leaf():
        return "done"

    async def member(cache, outer, inner):
        async def load():
            await ring.ready()
            return await cache.get_or_load(inner, loader(leaf), ttl=60)

        try:
            return await cache.get_or_load(outer, loader(load), ttl=60)
        except Deadlock as error:
            return error

    began = time.monotonic()
    results = await world.gather([member(caches[0], "a", "b"), member(caches[processes - 1], "b", "a")])
    assert kinds(results) == ["Deadlock", "done"] and time.monotonic() - began < 3 + SLACK


@pytest.mark.parametrize(
    ("held", "asked", "ending"),
    [
        ({}, {"timeout": LOOKS_TAKE}, "LockTimeout"),
        ({"max_hold": LOOKS_TAKE}, {}, "LockLost"),
        ({"renew": False, "ttl": LOOKS_TAKE}, {}, "LockLost"),
    ],
)
async def test_a_cycle_that_ends_by_itself_is_shown_but_left_alone(world, client, quick, held, asked, ending):
    pairs = (client.lock("a", **held), client.lock("b", **asked)), (client.lock("b"), client.lock("a"))
    job = world.spawn(outcomes(world, *pairs))

    async def cycle():
        return (info := await client.inspect("a")) and info.cycle

    seen = await world.until(cycle)
    assert not seen.is_certain and [wait.name for wait in seen.waits] == ["a", "b"]
    assert kinds(await job) == [ending, "done"]


async def test_a_bare_lease_may_be_released_by_anyone_so_its_cycle_is_only_shown(world, client, quick):
    ring, leases = Ring(world, 2), []

    async def bare():
        leases.append(await client.lock("a").acquire())
        await ring.ready()
        async with client.lock("b"):
            return "done"

    jobs = [world.spawn(bare()), world.spawn(ring.member(client.lock("b"), client.lock("a")))]
    await world.sleep(LOOKS_TAKE)
    assert {info.name: info.cycle.is_certain async for info in client.list()} == {"a": False, "b": False}
    await leases[0].release()
    assert [await job for job in jobs] == ["done", "done"]


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_a_child_task_is_not_taken_for_its_parent(world, client, quick):
    async def take(name):
        async with client.lock(name):
            return "done"

    async def rival():
        async with client.lock("b"):
            return await take("a")

    async with client.lock("a"):
        jobs = [world.spawn(rival())]
        await world.queued(client, "a", 1)
        jobs.append(world.spawn(take("b")))
        await world.sleep(LOOKS_TAKE)
    assert [await job for job in jobs] == ["done", "done"]


async def test_a_chain_is_no_cycle(world, client, other, quick):
    end = await other.lock("c").acquire()
    job = world.spawn(
        outcomes(world, (client.lock("a"), client.lock("b")), (client.lock("b"), client.lock("c")))
    )
    await world.sleep(LOOKS_TAKE)
    assert not any([info.cycle async for info in client.list()])
    await end.release()
    assert await job == ["done", "done"]


async def test_a_cycle_through_a_dead_process_is_left_to_its_ttl(world, child, client, db, quick):
    blocker = await client.lock("b").acquire()
    dying = child("client = world.client(url, ttl=3)\nasync with client.lock('a'), client.lock('b'): pass")
    await world.until(lambda: [key for key in db.keys("*waiters:a") if db.hlen(key)])
    dying.kill(), dying.wait()
    async with blocker, client.lock("a"):
        pass


async def test_a_dead_waiters_note_goes_even_if_its_lock_is_never_idle(world, child, client, db, quick):
    def notes():
        return {field for key in db.keys("*waiters:a") for field in db.hkeys(key) if field.startswith(b"!")}

    blocker = await client.lock("b").acquire()
    dying = child("client = world.client(url, ttl=0.5)\nasync with client.lock('a'), client.lock('b'): pass")
    (dead,) = await world.until(notes)
    successor = world.spawn(outcomes(world, (world.client().lock("a"), world.client().lock("b"))))
    await world.queued(client, "a", 1)
    dying.kill(), dying.wait()
    await world.until(lambda: dead not in notes(), 3 + SLACK)
    assert len(notes()) == 1
    await blocker.release()
    assert await successor == ["done"]


async def test_a_waiter_that_holds_nothing_pays_nothing(world, client, other, db, quick):
    lease = await other.lock("a").acquire()
    async with client.lock("earlier"):
        await (await client.lock("bare").acquire()).release()
    waiter = world.spawn((await world.listening()).lock("a").acquire())
    await world.queued(other, "a", 1)
    db.config_resetstat()
    await world.sleep(LOOKS_TAKE)
    assert "cmdstat_evalsha" not in db.info("commandstats")
    await lease.release()
    await waiter


async def test_rubbish_beside_a_lock_is_ignored(world, client, other, db):
    lease = await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 1)
    (key,), owner = db.keys("*waiters:a"), db.get("lock:a").split(b" ", 3)[3]
    for rubbish in (b"{", b"[1, 2, 3]", b'["x", "", "y"]', b'["lock:b", "b", "no owner"]'):
        db.hset(key, b"!" + owner, b"%d %b" % (2**50, rubbish))
        assert (await client.inspect("a")).cycle is None
    await lease.release()
    await waiter


async def test_a_later_sharer_that_is_stuck_too_does_not_hide_the_cycle(world, client, quick):
    """Only the writer or the first reader can free the rest, and the reader came later."""
    ring = Ring(world, 3)

    async def reader(holds, after, wants):
        async with client.lock("a", shared=True), client.lock(holds):
            await ring.ready()
            await world.queued(client, after, 1)
            async with client.lock(wants):
                return "done"

    writer = world.spawn(ring.member(client.lock("b"), client.lock("a")))
    first, second = world.spawn(reader("c", "a", "b")), world.spawn(reader("d", "b", "c"))
    await world.until(first.done, 3 + SLACK)
    with pytest.raises(Deadlock):
        await first
    assert [await writer, await second] == ["done", "done"]
