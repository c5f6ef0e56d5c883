"""Windows, as far as it can be imitated: no poll, no fork, and a shutdown() that wakes no reader."""

import os
import signal
import time

import pytest

from redislock import LockUnavailable

from ..support.alone import alone
from ..support.twins import cache_of, returning

WINDOWS = """
import os, select, socket
for module, names in ((select, ["poll", "epoll", "kqueue"]), (os, ["fork", "register_at_fork"])):
    for name in names:
        vars(module).pop(name, None)
socket.socket.shutdown = lambda self, how: None
"""


async def hand_over_and_renew(world):
    client = world.client()
    lease = await client.lock("a", ttl=1.5).acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(client, "a", 1)
    await world.until(lambda: client.stats()["renewed"])
    await lease.release()
    successor = await waiter
    assert successor.fence > lease.fence
    await successor.release()


async def test_locks_work(world):
    assert alone(hand_over_and_renew, world, first=WINDOWS) == ""


async def meet_a_silent_server(world, pid, operation):
    client = world.client(ttl=3)
    cache, lease = cache_of(world, client), await client.lock("held").acquire()
    await cache.get_or_load("price", returning(world, "cached"), ttl=60)
    os.kill(pid, signal.SIGSTOP)
    began = time.monotonic()
    if operation == "acquire":
        with pytest.raises(LockUnavailable):
            await client.lock("a").acquire(timeout=0.5)
    elif operation == "release":
        await lease.release()
    else:
        assert await cache.get_or_load("price", returning(world, "loaded"), ttl=60) == "loaded"
    assert time.monotonic() - began < 6
    os.kill(pid, signal.SIGCONT)
    assert (await client.lock("b").acquire(timeout=5)).held
    os.kill(pid, signal.SIGSTOP)
    await client.aclose()


@pytest.mark.parametrize("operation", ["acquire", "release", "cache read"])
async def test_a_silent_server_does_not_hang_the_caller(world, operation):
    alone(meet_a_silent_server, world, world.server.pid, operation, first=WINDOWS, within=12)
