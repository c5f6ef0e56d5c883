"""The rate limit, beside the moving window of `limits`, which is exact too. There is always room."""

import asyncio
import time
from contextlib import contextmanager

import limits
import limits.aio.storage
import limits.aio.strategies

import redislock
from redislock.testing import Server

from .harness import SLICE, Row, rate

LIMIT = 1_000_000  # a second
PEER = "limits, moving window"


def one_thread(admit):
    def cycle():
        if not admit():
            raise SystemExit("a call was refused, though there was room")

    return lambda: rate(cycle)


def tasks(runner, admit, count):
    async def work(end):
        calls = 0
        while time.perf_counter() < end:
            if not await admit():
                raise SystemExit("a call was refused, though there was room")
            calls += 1
        return calls

    async def run():
        start = time.perf_counter()
        done = await asyncio.gather(*(work(start + SLICE) for _ in range(count)))
        return sum(done) / (time.perf_counter() - start)

    return lambda: runner.run(run())


@contextmanager
def rate_limit():
    with Server() as server, redislock.Client(server.url) as client, asyncio.Runner() as runner:
        rule = limits.RateLimitItemPerSecond(LIMIT)
        peer = limits.strategies.MovingWindowRateLimiter(limits.storage.RedisStorage(server.url))
        async_peer = limits.aio.strategies.MovingWindowRateLimiter(
            limits.aio.storage.RedisStorage(f"async+{server.url}", implementation="redispy")
        )
        ours = client.rate_limit("sync", LIMIT, per=1)
        async_ours = redislock.AsyncClient(server.url).rate_limit("async", LIMIT, per=1)
        yield [
            Row(
                "Rate limit, 1 thread",
                "calls/s",
                {"redislock": one_thread(ours.try_acquire), PEER: one_thread(lambda: peer.hit(rule, "sync"))},
                {PEER: 1.2},
            ),
            Row(
                "Rate limit, 64 tasks",
                "calls/s",
                {
                    "redislock": tasks(runner, async_ours.try_acquire, 64),
                    PEER: tasks(runner, lambda: async_peer.hit(rule, "async"), 64),
                },
                {PEER: 4},
            ),
        ]
