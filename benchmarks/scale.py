"""Many leases, many waiters and many names. Each runs in a fresh process, so that its memory is its own."""

import asyncio
import gc
import logging
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import psutil
import redis

import redislock
from redislock.testing import Server

from . import lone, workloads
from .harness import SLICE, Limits

LEASES = 100_000


def resident_memory():
    return psutil.Process().memory_info().rss


def in_fresh_process(function, *arguments):
    def run():
        with Server() as server, ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return pool.submit(function, server.url, *arguments).result()

    return run


def many_leases(url, asynchronous):
    with asyncio.Runner() as runner:
        client = (redislock.AsyncClient if asynchronous else redislock.Client)(url)

        async def take(names):
            if asynchronous:
                return [await client.lock(name).acquire() for name in names]
            return [client.lock(name).acquire() for name in names]

        runner.run(take(["warm"]))
        memory = resident_memory()
        leases = runner.run(take(f"product:{number}" for number in range(LEASES)))
        cpu = time.process_time()
        runner.run(asyncio.sleep(40))  # four rounds of renewal, and longer than the ttl
        cpu = time.process_time() - cpu
        keys = sum(1 for _ in redis.Redis.from_url(url).scan_iter("lock:product:*", 10_000))
        figures = [
            ("leases lost", max(sum(lease.lost for lease in leases), LEASES - keys), 0),
            ("% of a core", cpu / 40 * 100, 5),
            ("KB each", (resident_memory() - memory) / LEASES / 1000, 2),
        ]
        logging.disable()  # or the end of the loop logs 100,000 losses
    return figures


def many_waiters(url):
    with asyncio.Runner() as runner:
        make = redislock.AsyncClient(url).lock
        few, many = (workloads.crowd(runner, make, count) for count in (1000, 10_000))
        few()
        rounds = [(few(), many()) for _ in range(5)]
    return [
        ("ms for 1,000", statistics.median(a for a, _ in rounds), None),
        ("ms for 10,000", statistics.median(b for _, b in rounds), None),
        ("times the cost", statistics.median(b / a for a, b in rounds), 15),
    ]


def many_names(url):
    client, server = redislock.AsyncClient(url), redis.Redis.from_url(url)

    async def use(names):
        for number in names:
            async with client.lock(f"order:{number}"):
                pass

    async def run():
        levels = []
        for names in (iter(range(200_000)), iter(range(200_000, 1_200_000))):
            await asyncio.gather(*(use(names) for _ in range(64)))
            gc.collect()
            levels.append((resident_memory(), server.info("memory")["used_memory"]))
        return [(after - before) / 1e6 for before, after in zip(*levels, strict=True)]

    here, there = asyncio.run(run())
    return [("client growth, MB", here, 1), ("Redis growth, MB", there, 1)]


def cpu_per_cycle(url):
    server, figures = redis.Redis.from_url(url), []

    def server_cpu():
        used = server.info("cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]

    with asyncio.Runner() as runner:
        for title, run in {
            "1 thread": workloads.one_thread(lone.ours(url)),
            "64 tasks": workloads.tasks(runner, redislock.AsyncClient(url).lock, 64),
        }.items():
            run()
            here, there = sum(os.times()[:2]), server_cpu()
            cycles = sum(run() * SLICE for _ in range(8))
            here, there = (sum(os.times()[:2]) - here) / cycles, (server_cpu() - there) / cycles
            figures += [
                (f"{title}: client µs", here * 1e6, None),
                (f"{title}: Redis µs", there * 1e6, None),
                (f"{title}: so one shard carries, a second", 1 / there, None),
            ]
    return figures


@contextmanager
def rows():
    yield [
        Limits("100,000 renewing leases, sync", in_fresh_process(many_leases, False)),
        Limits("100,000 renewing leases, async", in_fresh_process(many_leases, True)),
        Limits("Tasks that arrive at one name", in_fresh_process(many_waiters)),
        Limits("A million more names", in_fresh_process(many_names)),
        Limits("CPU for one lock cycle", in_fresh_process(cpu_per_cycle)),
    ]
