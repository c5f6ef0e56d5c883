"""arq, saq and bullmq, in their own environment: `job_peers.py URL LIBRARY MEASURE` prints one figure.

Each has its defaults, but for 64 jobs at once and no results kept. For throughput, arq polls every ms.
"""

import asyncio
import logging
import os
import statistics
import sys
import time

TASKS, JOBS, DUE_JOBS, SPREAD = 64, 3000, 200, 1.0


class Work:
    def __init__(self, count):
        self.count, self.times, self.lateness, self.finished = count, [], [], asyncio.Event()

    def do(self, due):
        self.times.append(time.perf_counter())
        self.lateness.append(time.time() - due)
        if len(self.times) == self.count:
            self.finished.set()

    def figure(self, measure):
        if measure == "lateness":
            return statistics.quantiles(self.lateness, n=100)[98] * 1000
        return (self.count - 1) / (self.times[-1] - self.times[0])


def due_times(measure):
    start = time.time() + 0.5
    return [start + SPREAD * n / DUE_JOBS for n in range(DUE_JOBS)] if measure == "lateness" else [0] * JOBS


async def arq(url, work, dues):
    from datetime import UTC, datetime

    from arq import connections, worker

    async def do(_context, due):
        work.do(due)

    pool = await connections.create_pool(connections.RedisSettings.from_dsn(url))
    for due in dues:
        await pool.enqueue_job("do", due, _defer_until=datetime.fromtimestamp(due, UTC) if due else None)
    options = {
        "max_jobs": TASKS,
        "keep_result": 0,
        "handle_signals": False,
        "poll_delay": 0.5 if dues[0] else 0.001,
    }
    await worker.Worker([worker.func(do, name="do")], redis_pool=pool, **options).async_run()


async def saq(url, work, dues):
    from saq import Queue, Worker

    async def do(_context, due):
        work.do(due)

    queue = Queue.from_url(url)
    for due in dues:
        await queue.enqueue("do", due=due, ttl=-1)
    await Worker(queue, [("do", do)], concurrency=TASKS).start()


async def bullmq(url, work, dues):
    from bullmq import Queue, Worker

    async def do(job, _token):
        work.do(job.data)

    queue = Queue("bench", {"connection": url})
    for due in dues:
        await queue.add("do", due, {"removeOnComplete": True})
    Worker("bench", do, {"connection": url, "concurrency": TASKS})
    await asyncio.Future()


async def main(url, library, measure):
    dues = due_times(measure)
    work = Work(len(dues))
    running = asyncio.create_task({"arq": arq, "saq": saq, "bullmq": bullmq}[library](url, work, dues))
    await asyncio.wait([running, asyncio.create_task(work.finished.wait())], return_when="FIRST_COMPLETED")
    if running.done():
        running.result()
    print(work.figure(measure), flush=True)
    os._exit(0)  # each has its own way to stop, which is not what is measured


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main(*sys.argv[1:]))
