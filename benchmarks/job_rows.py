"""Jobs done and their lateness, beside arq, saq and bullmq; and a queue with a million waiting."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import redis

import redislock
from redislock.jobs import AsyncQueue, Queue
from redislock.testing import Server

from . import job_peers
from .harness import Limits, Row, rate
from .job_peers import TASKS, Work, due_times

PEERS = ("arq", "saq", "bullmq")
ENVIRONMENT = Path(__file__).parents[1] / ".tools" / "job-peers"  # arq needs an older redis-py
WAITING = 1_000_000


def peers_python():
    python = ENVIRONMENT / "bin" / "python"
    if not (ENVIRONMENT / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        # saq imports typing_extensions, and does not declare it.
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS, "typing_extensions"], check=True)
        (ENVIRONMENT / "installed").touch()
    return python


def theirs(url, library, measure):
    redis.Redis.from_url(url).flushall()
    command = [peers_python(), "-I", job_peers.__file__, url, library, measure]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120).stdout)


async def work_through(url, measure):
    async def worker():
        while True:
            async with queue.take() as job:
                work.do(job.value)

    async with redislock.AsyncClient(url) as client:
        queue, dues = AsyncQueue(client, "bench"), due_times(measure)
        work = Work(len(dues))
        for due in dues:
            await queue.put(due, at=datetime.fromtimestamp(due, UTC) if due else None)
        workers = [asyncio.create_task(worker()) for _ in range(TASKS)]
        await work.finished.wait()
        for task in workers:
            task.cancel()
        await asyncio.wait(workers)
    return work.figure(measure)


def ours(url, measure):
    redis.Redis.from_url(url).flushall()
    return asyncio.run(work_through(url, measure))


async def fill(url):
    async def put(numbers):
        for number in numbers:
            await queue.put(number, delay=86400 + number, key=f"order:{number}")

    async with redislock.AsyncClient(url) as client:
        queue, numbers = AsyncQueue(client, "full", ttl=1), iter(range(WAITING))
        await asyncio.gather(*(put(numbers) for _ in range(256)))


def cycles(queue):
    def cycle():
        queue.put(1, key="now")
        with queue.take(0):
            pass

    return rate(cycle)


def beside_a_million(client, url):
    queue = Queue(client, "full")
    if queue.counts().waiting < WAITING:
        asyncio.run(fill(url))
    return cycles(queue)


@contextmanager
def rows():
    def row(title, unit, measure, peers, **options):
        contenders = {name: partial(theirs, server.url, name, measure) for name in peers}
        return Row(title, unit, {"redislock": partial(ours, server.url, measure)} | contenders, **options)

    def lateness():
        return [("p99, ms", sorted(ours(server.url, "lateness") for _ in range(3))[1], 10)]

    with (
        Server("--save", "") as server,
        Server("--save", "") as full,
        redislock.Client(server.url) as client,
        redislock.Client(full.url) as other,
    ):
        contenders = {
            "a million waiting": partial(beside_a_million, other, full.url),
            "none waiting": partial(cycles, Queue(client, "empty")),
        }
        yield [
            row("Jobs done, 64 tasks", "jobs/s", "rate", PEERS, targets=dict.fromkeys(PEERS, 5), rounds=5),
            row("Lateness of a due job, p99", "ms", "lateness", ["arq"], lower_is_better=True, rounds=3),
            Limits("Lateness of a due job", lateness),
            Row("Put, take and finish, 1 thread", "jobs/s", contenders, {"none waiting": 0.9}),
        ]
