"""A fork is noticed even when it is made in C, as uWSGI's are, and none of Python's hooks run."""

import ctypes
import os
import resource
import signal
import threading
import time
import traceback
import warnings

import pytest

import redislock
from redislock import LockLost, LockTimeout
from redislock.drivers.base import IS_FREE_THREADED

from ..support.alone import alone, run
from ..support.deployments import Independent, connect
from ..support.twins import TopLevel, cache_of, filter_of, returning

skips_hooks = pytest.mark.skipif(IS_FREE_THREADED, reason="without its fork hooks, this Python can hang")


@pytest.fixture(params=[pytest.param("C", marks=skips_hooks), "Python"])
def how(request):
    return request.param


def other_threads_switches():
    process, own = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_THREAD))
    return process.ru_nvcsw + process.ru_nivcsw - own.ru_nvcsw - own.ru_nivcsw


def fork_in_c():
    """Python hangs in the child if a thread was waiting for the GIL, so only a quiet fork's child goes on."""
    reader, writer = os.pipe()
    while True:
        before = other_threads_switches()
        time.sleep(0.01)
        if not (pid := ctypes.PyDLL(None).fork()):
            os.read(reader, 1)
            break
        if other_threads_switches() == before:
            os.write(writer, b".")
            break
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os.close(reader), os.close(writer)
    return pid


def fork(world, how, body):
    """Runs `body` in a child. Returns a coroutine that waits for it, and fails if it does."""
    pids = []

    def split():
        warnings.simplefilter("ignore", DeprecationWarning)
        pids.append(fork_in_c() if how == "C" else os.fork())
        if pids == [0]:
            try:
                run(world, body())
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)

    async def join():
        ((_, status),) = await world.until(lambda: (end := os.waitpid(pids[0], os.WNOHANG))[0] and [end], 15)
        assert status == 0, "the child failed"

    if world.is_async:  # the child needs a thread with no running loop
        thread = threading.Thread(target=split)
        thread.start()
        thread.join()
    else:
        split()
    return join()


def connections(db):
    return {each["id"] for each in db.client_list()}


async def inherit_leases(world, how):
    client, db = world.client(), connect(world.server)
    first_looks = {
        "lost": lambda lease: lease.lost,
        "held": lambda lease: not lease.held,
        "remaining": lambda lease: lease.remaining == 0,
    }
    first_uses = {
        "check": lambda lease: lease.check(),
        "extend": lambda lease: lease.extend(600),
        "call": lambda lease: lease.call("SET", "written", 1),
        "detach": lambda lease: lease.detach(),
        "release": lambda lease: lease.release(),
    }
    lease = await client.lock("a").acquire()
    before = connections(db)
    # A child for each, because any one of them may be the first to meet the library after the fork.
    for what in (*first_looks, *first_uses):

        async def in_child(what=what):
            if what in first_looks:
                assert first_looks[what](lease), what
            else:
                with pytest.raises(LockLost):
                    await first_uses[what](lease)

        await fork(world, how, in_child)
    assert lease.held and (await client.inspect("a")).holders[0].token == lease.token
    assert not db.exists("written") and db.pttl("lock:a") <= 30_000
    assert before <= connections(db)
    await lease.release()


async def test_an_inherited_lease_is_lost(world, how):
    alone(inherit_leases, world, how)


async def take_turns(world, how, kind, nodes):
    redislock.configure(world.server.url)
    client, db = world.quorum(nodes) if nodes else world.client(), connect(world.server)
    if kind in ("semaphore", "lock_all"):
        lock = client.semaphore("a", 1) if kind == "semaphore" else client.lock_all(["a", "b"])
    else:
        lock = (TopLevel(world) if kind == "top level" else client).lock("a")

    async def work():
        for _ in range(5):
            async with lock as lease:
                assert db.incr("inside") == 1, "two holders"
                assert db.sadd("tokens", lease.token), "a token was used twice"
                await world.sleep(0.01)
                db.decr("inside")

    await work()
    before = connections(db)
    for child in [fork(world, how, work) for _ in range(3)]:
        await child
    await work()
    assert db.scard("tokens") == 25
    assert before <= connections(db), "the parent has lost a connection"


@skips_hooks
@pytest.mark.parametrize("kind", ["lock", "semaphore", "lock_all", "top level"])
async def test_children_that_inherit_a_used_lock_exclude_each_other(world, kind):
    alone(take_turns, world, "C", kind, None)


async def test_children_that_inherit_a_used_quorum_lock_exclude_each_other(world, how):
    with Independent(3) as nodes:
        alone(take_turns, world, how, "lock", nodes.urls)


async def wait_for_many_locks_in_a_child(world):
    async def in_child():
        # These get the stacks of the parent's threads, which are freed as they end.
        threads = [threading.Thread(target=time.sleep, args=(0.1,)) for _ in range(20)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        for lock in [threading.Lock() for _ in range(1500)]:  # enough to reach each slot of that table
            lock.acquire()
            waiter = threading.Thread(target=lock.acquire)
            waiter.start()
            time.sleep(0.0005)  # nothing shows that it is waiting
            lock.release()
            waiter.join()

    async with world.client().lock("a"):
        await fork(world, "C", in_child)


@skips_hooks
async def test_a_child_can_use_threads_and_locks_of_its_own(world):
    """From Python 3.13, a thread that waits for a lock links its stack into a table, which a child keeps."""
    alone(wait_for_many_locks_in_a_child, world)


async def fork_inside_a_block(world, how):
    client = world.client()
    lock = client.lock("a", reentrant=True, timeout=0.1)

    async def in_child():
        assert redislock.current_lease() is None or redislock.current_lease().lost
        with pytest.raises(LockTimeout):  # neither a re-entry nor a deadlock: the holder is another process
            async with lock:
                pass
        with pytest.raises(redislock.LockError):
            await lock.release()

    async with lock as lease:
        await fork(world, how, in_child)
        assert (await client.inspect("a")).holders[0].token == lease.token


async def test_the_parents_block_does_not_enclose_the_child(world, how):
    alone(fork_inside_a_block, world, how)


async def hold_in_both(world, how):
    client, db = world.client(), connect(world.server)
    lease = await client.lock("parent", ttl=1.5).acquire()
    before = connections(db)

    async def count_and_close():
        assert set(client.stats().values()) == {0}, client.stats()
        await client.aclose()

    async def only_close():
        await client.aclose()

    async def outlast_the_ttl():
        async with client.lock("child", ttl=1.5):
            assert (await client.inspect("child")).holders[0].pid == os.getpid()
            await world.sleep(1.6)
        assert (client.stats()["acquired"], client.stats()["held"]) == (1, 0), client.stats()

    for child in [fork(world, how, body) for body in (outlast_the_ttl, count_and_close, only_close)]:
        await child
    assert lease.held and client.stats()["acquired"] == 1
    assert before <= connections(db), "the parent has lost a connection"
    await lease.release()


async def test_renewal_counts_and_connections_are_each_processes_own(world, how):
    alone(hold_in_both, world, how)


async def inherit_a_cache(world, how):
    client, db = world.client(), connect(world.server)
    cache, known = cache_of(world, client, local_size=10), filter_of(world, client)

    async def served_locally():
        await cache.get_or_load("price", returning(world, "old"), ttl=60)
        hits = db.info("stats")["keyspace_hits"]
        await cache.get_or_load("price", returning(world, "old"), ttl=60)
        return db.info("stats")["keyspace_hits"] == hits

    async def read_after_the_change():
        assert db.blpop("changed", 10)
        value = await cache.get_or_load("price", returning(world, "new"), ttl=60)
        assert value == "new", "it read the parent's local tier"

    async def use_the_filter():
        await known.add("added")
        assert not await known.might_contain("nothing")

    await known.build(list)
    await world.until(served_locally)
    before = connections(db)
    children = [fork(world, how, body) for body in (read_after_the_change, use_the_filter)]
    await cache.invalidate("price")
    db.rpush("changed", 1)
    for child in children:
        await child
    assert await cache.get_or_load("price", returning(world, "loaded again"), ttl=60) == "new"
    assert await known.might_contain("added")
    assert before <= connections(db), "the parent has lost a connection"


async def test_a_child_has_its_own_local_tier(world, how):
    alone(inherit_a_cache, world, how)


def fail_in_a_leaders_child(url):
    parent = os.getpid()

    def lead(_lease):
        if os.getpid() != parent:
            os._exit(1)
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork() or 1 / 0

    try:
        worker = redislock.Client(url).election("a").run(lead)
    except ZeroDivisionError:
        os._exit(0)
    assert os.waitpid(worker, 0)[1] == 0, "the child became a leader"


def test_a_leaders_child_does_not_stand_for_election(server):
    alone(fail_in_a_leaders_child, server.url)
