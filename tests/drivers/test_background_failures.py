"""Background work that cannot start, or that raises, costs some calls and never the client."""

import _thread
import contextlib
import logging
import threading
import time
from unittest import mock

import pytest

import redislock
from redislock import LockUnavailable

from ..support.alone import alone
from ..support.deployments import Independent, connect
from ..support.twins import TopLevel, cache_of, returning

TTL = 1.5
TIMEOUT, LATENESS = 0.3, 2


@contextlib.contextmanager
def no_new_threads():
    """As at a container's limit on processes."""
    refusal = {"side_effect": RuntimeError("can't start new thread")}
    with (
        mock.patch.object(threading.Thread, "start", **refusal),
        mock.patch.object(_thread, "start_new_thread", **refusal),
    ):
        yield


async def is_granted_in_time(lock):
    """Whether it was granted. Either answer must come by the timeout."""
    began, granted = time.monotonic(), False
    with contextlib.suppress(LockUnavailable):
        async with lock:
            granted = True
    assert time.monotonic() - began < TIMEOUT + LATENESS, "the acquire outlasted its timeout"
    return granted


async def assert_renewed(world, lease):
    await world.sleep(lease.remaining + 0.1)
    assert lease.held, "renewal has stopped"
    await lease.release()


async def start_without_threads(world, kind, nodes):
    redislock.configure(world.server.url)
    client = world.quorum(nodes) if nodes else TopLevel(world) if kind == "top level" else world.client()
    with no_new_threads():
        for _ in range(2):
            granted = await is_granted_in_time(client.lock("a", timeout=TIMEOUT))
            assert world.is_async or not granted, "nothing could have renewed it"
    await assert_renewed(world, await client.lock("a", ttl=TTL).acquire(5))


@pytest.mark.parametrize("kind", ["client", "top level", "quorum"])
async def test_a_first_use_with_no_threads(world, kind):
    with Independent(3 if kind == "quorum" else 0) as nodes:
        assert "Traceback" not in alone(start_without_threads, world, kind, nodes.urls)


async def read_without_threads(world):
    cache = cache_of(world, world.client())
    with no_new_threads():
        assert await cache.get_or_load("a", returning(world, "loaded"), ttl=60) == "loaded"

    async def is_cached():
        await cache.get_or_load("b", returning(world, "first"), ttl=60)
        return await cache.get_or_load("b", returning(world, "second"), ttl=60) == "first"

    await world.until(is_cached)


async def test_a_cache_with_no_threads_goes_to_the_database(world):
    assert "Traceback" not in alone(read_without_threads, world)


async def reconnect_without_threads(world):
    client, db = world.client(), connect(world.server)
    lease = await client.lock("held", ttl=3).acquire()
    with no_new_threads():
        db.client_kill_filter(_type="pubsub")
        db.client_kill_filter(_type="normal", skipme=True)
        await is_granted_in_time(client.lock("a", timeout=TIMEOUT))
        await world.sleep(max(0, lease.remaining - 1.8))  # until a renewal has fallen due
    await assert_renewed(world, lease)

    lease = await client.lock("b").acquire(5)
    waiter = world.spawn(client.lock("b").acquire(5))
    await world.queued(client, "b", 1)
    await world.until(lambda: db.client_list("pubsub"), 5)
    await lease.release()
    assert (await waiter).held


async def test_connections_drop_while_no_thread_can_start(world):
    assert "Traceback" not in alone(reconnect_without_threads, world)


async def report_a_loss_without_threads(world):
    client, told = world.client(), []
    bystander = await client.lock("bystander", ttl=TTL).acquire()
    lease = await client.lock("a", ttl=TTL, max_hold=0.5, on_lost=told.append).acquire()
    await world.until(lambda: connect(world.server).client_list("pubsub"))
    with no_new_threads():
        await world.until(lambda: lease.lost and client.stats()["lost"])
    await assert_renewed(world, bystander)
    assert len(await world.until(lambda: told, 5)) == 1


async def test_on_lost_is_called_once_a_thread_can_start(world):
    alone(report_a_loss_without_threads, world)


async def log_to_a_broken_handler(world):
    class Broken(logging.Handler):
        def emit(self, record):
            raise OSError("the disk is full")

    client, told = world.client(), []
    bystander = await client.lock("bystander", ttl=TTL).acquire()
    lease = await client.lock("a", ttl=TTL, on_lost=told.append).acquire()
    logging.getLogger("redislock").addHandler(Broken(logging.WARNING))
    connect(world.server).delete("lock:a")  # the next renewal finds this, and logs it
    await world.until(lambda: lease.lost)
    await assert_renewed(world, bystander)
    assert told, "on_lost was not called"


async def test_a_logging_handler_that_raises_in_a_background_step(world):
    alone(log_to_a_broken_handler, world)
