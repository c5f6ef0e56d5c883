"""Takeover, and the rate limit beside the moving window of `limits`, which is exact too."""

import asyncio
import random
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import limits
import limits.aio.storage
import limits.aio.strategies

import redislock
from redislock.testing import Server

from .harness import SLICE, Limits, Row, rate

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


HOLDER = (
    "import redislock, sys; redislock.Client(sys.argv[1]).lock('job', takeover=1).acquire(); print(); input()"
)


def seconds_to_replace(client, url):
    """The waiter has waited for a random while, so that the kill falls anywhere between two of its looks."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", HOLDER, url], **pipes) as holder:
        holder.stdout.readline()
        killed_at = []
        killer = threading.Timer(
            random.uniform(0.1, 0.6), lambda: (killed_at.append(time.perf_counter()), holder.kill())
        )
        killer.start()
        with client.lock("job", takeover=1):
            return time.perf_counter() - killed_at[0]


@contextmanager
def takeover():
    def measure():
        times = [seconds_to_replace(client, server.url) for _ in range(9)]
        return [("median, s", statistics.median(times), None), ("worst of 9, s", max(times), 1.5)]

    with Server() as server, redislock.Client(server.url) as client:
        yield [Limits("From a holder's kill to the next, with takeover=1 and a ttl of 30 s", measure)]
