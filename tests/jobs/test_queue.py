import contextlib
import copy
import pickle
import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest

import redislock
from redislock import LockError, LockLost, LockTimeout, LockUnavailable
from redislock.jobs import AsyncQueue, Queue
from redislock.jobs.protocol import TAKE
from redislock.testing import Server, make_lost

from ..support.deployments import connect, land_late, leftovers
from ..support.world import real
from ..testing.test_advance import fake  # noqa: F401 (a fixture)
from ..transport.upsets import evict_a_bystander
from .conftest import fail_next, is_idle, next_value


def scripts_run(db):
    return db.info("commandstats")["cmdstat_evalsha"]["calls"]


def is_watched(db):
    return db.pubsub_numsub("lock:~rl{}jobs:orders")[0][1]


async def test_jobs_come_in_order_with_rising_fences_and_leave_nothing(queue, db):
    for number in range(3):
        await queue.put({"n": number}, key=f"é {number}" if number else None)
    assert {db.pttl(key) for key in leftovers(db) if b"receipt" not in key} == {-1}
    jobs = []
    for _ in range(3):
        async with queue.take() as job:
            assert job.lease.held and (await queue.counts()).running == 1
            jobs.append(job)
    assert [(job.value["n"], job.key, job.attempt) for job in jobs] == [
        (0, None, 1),
        (1, "é 1", 1),
        (2, "é 2", 1),
    ]
    assert jobs[0].lease.fence < jobs[1].lease.fence < jobs[2].lease.fence and not job.lease.held
    assert all(b"receipt" in key and db.pttl(key) > 0 for key in leftovers(db))
    with pytest.raises(LockTimeout, match="'orders' has no job"):
        await next_value(queue, 0.02)


async def test_a_job_is_never_early(queue, db):
    await queue.put("far", delay=timedelta(minutes=30))
    await queue.put("at", at=(at := datetime.now(UTC) + timedelta(seconds=0.15)))
    began = time.time()
    await queue.put("delay", delay=0.3)
    async with queue.take(5) as first, queue.take(5) as second:  # a fence is the server's time of the grant
        assert first.value == "at" and first.lease.fence / 1e6 >= at.timestamp()
        assert second.value == "delay" and second.lease.fence / 1e6 >= began + 0.3
    assert await queue.counts() == (1, 0, 0, 0)


async def test_a_key_has_one_waiting_job_which_can_be_cancelled(queue):
    await queue.put("old", key="k")
    await queue.put("new", key="k", delay=60)
    assert await is_idle(queue)
    assert [await queue.cancel("k"), await queue.cancel("k")] == [True, False]
    assert await queue.counts() == (0, 0, 0, 0)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_put_on_a_running_key_runs_after_it(queue, fails):
    await queue.put(1, key="k")
    with pytest.raises(KeyError) if fails else contextlib.nullcontext():
        async with queue.take():
            await queue.put(2, key="k")
            assert await is_idle(queue) and await queue.counts() == (1, 0, 1, 0)
            if fails:
                raise KeyError
    async with queue.take(0) as job:
        assert (job.value, job.attempt) == (2, 1)
    assert await queue.counts() == (0, 0, 0, 0)


async def test_failures_wait_longer_and_end_dead_until_retried_or_dropped(queues, server):
    queue = queues(max_attempts=3, retry_delay=100)
    await queue.put([1], key="k")
    for attempt, delay in enumerate([100, 200], 1):
        assert (await fail_next(queue)).attempt == attempt
        server.advance(delay - 10)
        assert await is_idle(queue)
        server.advance(10)
    await fail_next(queue)
    (dead,) = await queue.dead()
    assert dead[1:4] == ("k", 3, "KeyError: 'no such order'") and dead.data == "[1]"
    await queue.put("newer", key="k")
    assert not await queue.retry(dead.id) and await next_value(queue) == "newer"
    assert await queue.retry(dead.id) and not await queue.retry(dead.id)
    assert (await fail_next(queues(max_attempts=1))).attempt == 1
    assert await queue.drop((await queue.dead())[0].id) and await queue.counts() == (0, 0, 0, 0)


async def test_dead_jobs_of_one_key_are_all_kept_and_come_in_pages(queues):
    queue = queues(max_attempts=1)
    for number in range(25):
        await queue.put(number, key="k")
        await fail_next(queue, KeyError("x" * 5000))
    first = await queue.dead(22)
    assert [int(job.data) for job in first + await queue.dead(after=first[-1].id)] == list(range(25))
    assert len(first[0].error) == 1000


async def test_a_lease_is_renewed_past_its_ttl(world, queues):
    queue = queues(ttl=0.5)
    await queue.put(1)
    async with queue.take() as job:
        assert not await job.lease.wait_lost(0.7) and await is_idle(queue)
        await job.lease.extend(60)
        assert job.lease.remaining > 50
        with pytest.raises(LockError, match="no call"):
            await job.lease.call("PING")
    assert await queue.counts() == (0, 0, 0, 0)


@pytest.mark.parametrize("max_attempts", [1, 2])
async def test_a_killed_workers_job_comes_back_or_is_dead(world, queues, child, server, max_attempts):
    queue = queues(max_attempts=max_attempts)
    await queue.put("work")
    worker = child("""
        from redislock.jobs import Queue
        with Queue(redislock.Client(url), "orders", ttl=0.4).take() as job:
            say(job.lease.fence)
            os.kill(os.getpid(), 9)
    """)
    fence = int(worker.line())
    if max_attempts == 1:
        server.advance(1)
        assert await is_idle(queue) and "worker died" in (await queue.dead())[0].error
    else:
        async with queue.take(5) as job:  # sooner than an idle worker would look of itself
            assert job.attempt == 2 and job.lease.fence >= fence + 400_000


async def test_a_stale_holder_is_told_and_cannot_finish(world, queues, db):
    queue, rival = queues(ttl=0.6), queues()
    await queue.put("work")
    with pytest.raises(LockLost):
        async with queue.take() as job:
            (key,) = db.keys("*jobs-running:*")
            db.zadd(key, {db.zrange(key, 0, 0)[0]: 1})
            failing = world.spawn(fail_next(rival))
            assert await job.lease.wait_lost(5)
            if world.is_async:
                await anyio.sleep(30)  # the loss cancels this
                pytest.fail("not cancelled")
    assert (await failing).attempt == 2 and (await rival.counts()).waiting == 1


async def test_a_holder_that_has_not_noticed_cannot_finish(queue, db):
    await queue.put("work")
    with pytest.raises(LockLost):
        async with queue.take():
            (key,) = db.keys("*jobs-running:*")
            db.zadd(key, {db.zrange(key, 0, 0)[0]: 1})
    assert await next_value(queue) == "work"


async def test_requests_that_are_sent_twice_count_once(queues, proxy, db):
    queue = queues(proxy.url)
    await queue.put("warm")
    await next_value(queue)
    proxy.lose_reply_to(b"resent!")
    await queue.put("resent!")
    put = next(each for each in proxy.requests if b"resent!" in each)
    await queue.put("other")
    proxy.lose_reply_to(b"jobs-due")
    async with queue.take() as job:
        assert (job.value, job.attempt) == ("resent!", 1) and await queue.counts() == (1, 1, 1, 0)
        proxy.lose_reply_to(b"done")
    land_late(db, put)
    assert await next_value(queue) == "other" and await queue.counts() == (0, 0, 0, 0)


async def test_a_late_copy_of_a_take_costs_an_attempt_and_loses_no_job(queues, proxy, db):
    queue = queues(proxy.url, ttl=1)
    await queue.put("first")
    await queue.put("second")
    async with queue.take():
        take = next(each for each in proxy.requests if TAKE.sha in each)
    land_late(db, take)
    async with queue.take(5) as job:
        assert (job.value, job.attempt) == ("second", 2)


async def test_idle_workers_are_pushed_and_only_one_watches(world, queue, queues, db):
    workers = [world.spawn(next_value(queue, 8)) for _ in range(12)]
    await world.until(lambda: is_watched(db))
    await world.sleep(0.3)
    before = scripts_run(db)
    await world.sleep(0.3)
    assert scripts_run(db) == before
    producer = queues()
    await producer.put(0)
    await world.until(lambda: any(each.done() for each in workers), 3)
    assert scripts_run(db) - before < 10
    for number in range(1, 12):
        await producer.put(number)
    await world.until(lambda: all(each.done() for each in workers), 3)
    assert sorted([await each for each in workers]) == list(range(12))


async def test_closing_the_client_ends_idle_workers(world, queues, client, db):
    queue = queues(client=client)
    workers = [world.spawn(next_value(queue, None)) for _ in range(4)]
    await world.until(lambda: is_watched(db) and client.stats()["waiting"] == 4)
    await client.aclose()
    await world.until(lambda: all(each.done() for each in workers), 3)
    for each in workers:
        with pytest.raises(LockUnavailable, match="closed"):
            await each


@pytest.mark.parametrize("world", ["async", "trio"], indirect=True)
async def test_a_cancelled_take_gives_its_job_back_untried(world, queues, proxy):
    queue, rival = queues(proxy.url), queues()
    await queue.put("work")
    assert await is_idle(queues(name="loads the script"))
    proxy.hold_replies_from(b"jobs-due")
    taker = world.spawn(next_value(queue))

    async def is_running():
        return (await rival.counts()).running

    await world.until(is_running)
    taker.cancel()
    await world.sleep(0.01)
    proxy.resume()
    async with rival.take(5) as job:
        assert job.attempt == 1


def test_a_block_that_ends_without_its_exit_gives_the_job_back(server, monkeypatch):
    with redislock.Client(server.url) as client:
        queue = Queue(client, "orders", retry_delay=0, ttl=0.6)
        queue.put("work")
        with monkeypatch.context() as patch, queue.take():  # as when a signal lands before its first line
            patch.setattr("redislock.jobs.taking.BaseTaking._conclude", lambda *_: None)
            patch.setattr("redislock.api.lease.Lease._leave", lambda *_: None)
        with queue.take(5) as job:
            assert job.attempt == 2


async def test_replicas_must_acknowledge(world, queues):
    with pytest.raises(LockUnavailable, match="0 of 1 replicas"):
        await queues(client=world.client(replicas=1), ttl=0.1).put(1)


async def test_eviction_refuses_puts_and_takes(queues, queue, db):
    await queue.put(1)
    db.config_set("maxmemory-policy", "volatile-ttl")
    db.config_set("maxmemory", 2**30)
    evict_a_bystander(db)
    for refused in (queues().put(2), next_value(queues())):
        with pytest.raises(LockUnavailable, match="evict"):
            await refused


async def test_workers_can_empty_a_full_server(queues, db):
    queue = queues()
    await queue.put(1)
    db.config_set("maxmemory", 1)
    with pytest.raises(LockUnavailable, match="memory"):
        await queues(ttl=0.1).put(2)
    assert await next_value(queue) == 1 and await queue.counts() == (0, 0, 0, 0)


def test_jobs_outlive_a_crash_with_an_append_only_file():
    server = Server("--appendonly", "yes", "--appendfsync", "always")
    with server, redislock.Client(server.url, restart_grace=0) as client:
        queue = Queue(client, "orders")
        queue.put("running")
        queue.put("waiting")
        with queue.take():
            server.kill()
            server.start()
        with queue.take(5) as job:
            assert job.value == "waiting"
        assert queue.counts() == (0, 0, 0, 0)


async def test_the_documented_rights_are_enough(queues, server):
    line = re.search(r">PASSWORD (.*?)```", Path("docs/deployment.md").read_text(), re.DOTALL)
    connect(server).execute_command("ACL", "SETUSER", "app", "on", ">pw", *line[1].split())
    queue = queues(server.url.replace("//", "//app:pw@"), max_attempts=1)
    await queue.put(1, key="k")
    await fail_next(queue)
    assert await queue.retry((await queue.dead())[0].id)
    async with queue.take() as job:
        await job.lease.extend(60)
    assert not await queue.cancel("k")


def test_a_queue_follows_configure_and_survives_pickling(server, db):
    queue = Queue(redislock.Client(), "orders", type=tuple[int, str])
    for prefix in ("one:", "two:"):
        redislock.configure(server.url, prefix=prefix)
        pickle.loads(pickle.dumps(queue)).put((1, prefix))
        assert db.keys(f"{prefix}*jobs-due:orders")
        with copy.copy(queue).take(0) as job:
            assert job.value == (1, prefix)


@pytest.mark.parametrize("world", ["sync"], indirect=True)
async def test_a_forked_child_cannot_finish_its_parents_job(child, world, server):
    worker = child("""
        from redislock.jobs import Queue
        queue = Queue(redislock.Client(url), "orders")
        queue.put(1), queue.put(2)
        try:
            with queue.take():
                if os.fork():
                    os.wait()
                    say(*queue.counts())
        except redislock.LockLost:
            with queue.take() as job:
                say(job.value)
            os._exit(0)
    """)
    assert [worker.line(), worker.line()] == ["2", "0 0 1 0"]


def test_advance_on_fakeredis(fake):  # noqa: F811
    with redislock.Client(fake.url) as client:
        queue = Queue(client, "orders", max_attempts=1)
        queue.put("late", delay=1800, key="k")
        fake.advance(1700)
        assert queue.counts() == (1, 0, 0, 0)
        fake.advance(100)
        with pytest.raises(KeyError), queue.take(0) as job:
            queue.put("next", key="k")
            fake.advance(3600)
            assert job.lease.held
            raise KeyError
        with queue.take(0) as job:
            assert job.value == "next" and queue.retry(queue.dead()[0].id)


@pytest.mark.parametrize(
    ("error", "words", "misuse"),
    [
        (TypeError, "time zone", lambda queue: queue.put(1, at=datetime(2030, 1, 1))),
        (TypeError, "not both", lambda queue: queue.put(1, at=datetime.now(UTC), delay=1)),
        (ValueError, "2200", lambda queue: queue.put(1, at=datetime(9000, 1, 1, tzinfo=UTC))),
        (ValueError, "delay", lambda queue: queue.put(1, delay=float("nan"))),
        (ValueError, "job's key", lambda queue: queue.put(1, key="")),
        (ValueError, "1,048,576", lambda queue: queue.put("x" * 2**20)),
        (TypeError, "tuple", lambda queue: queue.put((1, 2))),
        (TypeError, "id", lambda queue: queue.retry("k")),
        (ValueError, "timeout", lambda queue: queue.take(-1)),
        (ValueError, "max_attempts", lambda queue: Queue(queue._client, "q", max_attempts=0)),
        (TypeError, "AsyncClient", lambda queue: AsyncQueue(queue._client, "q")),
    ],
)
def test_bad_input(error, words, misuse, tmp_path):
    with redislock.Client(f"unix://{tmp_path}/none") as client, pytest.raises(error, match=words):
        misuse(Queue(client, "orders"))


def test_a_quorum_is_refused(tmp_path):
    nodes = [f"unix://{tmp_path}/{number}" for number in range(3)]
    with (
        redislock.QuorumClient(nodes, acknowledge_risks=True) as client,
        pytest.raises(LockError, match="queue"),
    ):
        Queue(client, "orders").put(1)


@pytest.mark.parametrize("world", ["sync"], indirect=True)
async def test_signals_at_any_point_leave_no_job_stuck(child):
    worker = child("""
        import random, signal
        from redislock.jobs import Queue
        client = redislock.Client(url, ttl=0.5)
        queue, done = Queue(client, "orders", max_attempts=10**6, retry_delay=0), set()
        class Interrupt(BaseException): pass
        def interrupt(_number, _frame): raise Interrupt
        signal.signal(signal.SIGALRM, interrupt)
        for number in range(300):
            queue.put(number, key=str(number), delay=number / 500)
        while len(done) < 250:
            try:
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-3))
                    with queue.take(1) as job:
                        done.add(job.value)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            except (Interrupt, redislock.LockError):
                pass
        deadline = time.monotonic() + 10
        while any(queue.counts()) and time.monotonic() < deadline:
            try:
                with queue.take(0.05) as job:
                    done.add(job.value)
            except redislock.LockTimeout:
                pass
        say(len(done), *queue.counts(), client.stats()["held"], client.stats()["waiting"])
    """)
    assert worker.line() == "300 0 0 0 0 0 0"


async def test_a_test_can_make_a_jobs_lease_lost(queues):
    queue = queues(retry_delay=0)
    await queue.put("work")
    with pytest.raises(LockLost):
        async with queue.take() as job:
            make_lost(real(job.lease))
    async with queue.take(2) as job:
        assert job.attempt == 2
