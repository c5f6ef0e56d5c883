"""`sys.exit()` in a coroutine ends the process, on any event loop."""

import asyncio
import importlib
import sys
import traceback
from pathlib import Path

import pytest

import redislock
from redislock.cache import AsyncCache

from ..support.alone import alone
from ..support.deployments import leftovers


@pytest.fixture(params=["asyncio", "uvloop"])
def loop_name(request):
    return pytest.importorskip(request.param).__name__


async def leave():
    sys.exit(3)


def exit_from_a_coroutine(url, loop_name, moment):
    client = redislock.AsyncClient(url)
    redislock.configure(url)

    async def hand_over(lease):
        while not (await client.inspect("a")).waiters:
            await asyncio.sleep(0.001)
        await lease.release()

    async def main():
        if moment == "in a loader":
            await AsyncCache(client).get_or_load("a", leave, ttl=60)
        if moment == "in a decorated call":
            await redislock.lock("a")(leave)()
        if moment == "after a wait":
            holder = asyncio.create_task(hand_over(await client.lock("a").acquire()))
        async with client.lock("a"):
            if moment == "after a wait":
                await holder
            if moment != "after the block":
                await leave()
        await leave()

    importlib.import_module(loop_name).run(main())


@pytest.mark.parametrize(
    "moment", ["in the block", "after the block", "after a wait", "in a decorated call", "in a loader"]
)
def test_sys_exit_ends_the_process_quietly(server, db, loop_name, moment):
    errors = alone(exit_from_a_coroutine, server.url, loop_name, moment, status=3, within=8)
    assert errors == ""
    assert not db.exists("lock:a")
    assert moment == "in a loader" or leftovers(db) == []


def test_only_the_loop_resumes_a_task(server, loop_name):
    package = Path(redislock.__file__).parent

    def library_frames():
        return [frame.name for frame in traceback.extract_stack() if package in Path(frame.filename).parents]

    async def main():
        async with redislock.AsyncClient(server.url) as client:
            for _ in range(3):
                async with client.lock("a") as lease:
                    assert library_frames() == []
                    await lease.call("INCR", "count")
                    assert library_frames() == []
                assert library_frames() == []

    importlib.import_module(loop_name).run(main())
