"""The ways of using a lock that are timed. Each takes `make(name)`, which gives a new lock object."""

import asyncio
import multiprocessing
import statistics
import threading
import time
from contextlib import contextmanager

from .harness import SLICE, rate, require_no_overlap


def one_thread(make):
    def cycle():
        with make("product:10001"):
            pass

    return lambda: rate(cycle)


def threads(make, count):
    def run():
        done, start = [], time.perf_counter()

        def work(name):
            cycles = 0
            while time.perf_counter() < start + SLICE:
                with make(name):
                    cycles += 1
            done.append(cycles)

        workers = [threading.Thread(target=work, args=(f"product:{n}",)) for n in range(count)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert len(done) == count
        return sum(done) / (time.perf_counter() - start)

    return run


def tasks(runner, make, count):
    async def work(name, end):
        cycles = 0
        while time.perf_counter() < end:
            async with make(name):
                cycles += 1
        return cycles

    async def run():
        start = time.perf_counter()
        done = await asyncio.gather(*(work(f"product:{n}", start + SLICE) for n in range(count)))
        return sum(done) / (time.perf_counter() - start)

    return lambda: runner.run(run())


def crowd(runner, make, count):
    """Milliseconds until `count` tasks that arrive together have each held one name."""

    async def visit():
        async with make("hot"):
            entered = time.monotonic()
            await asyncio.sleep(0)
            return entered, time.monotonic()

    async def run():
        start = time.perf_counter()
        holds = await asyncio.gather(*(visit() for _ in range(count)))
        elapsed = time.perf_counter() - start
        require_no_overlap(holds)
        return elapsed * 1000

    return lambda: runner.run(run())


def _contend(connect, url, pipe):
    make = connect(url)
    while order := pipe.recv():
        start, end, body, pause = order
        time.sleep(max(0, start - time.monotonic()))
        visits = []
        while (asked := time.monotonic()) < end:
            with make("hot"):
                entered = time.monotonic()
                if body:
                    time.sleep(body)
                visits.append((asked, entered, time.monotonic()))
            if pause:
                time.sleep(pause)
        pipe.send(visits)


@contextmanager
def workers(count, target, *arguments):
    """Processes that each run `target(*arguments, pipe)`. Yields a function that asks them all."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(count)]
    started = [context.Process(target=target, args=(*arguments, far), daemon=True) for _, far in pipes]
    for worker in started:
        worker.start()

    def ask(order):
        for near, _ in pipes:
            near.send(order)
        return [near.recv() for near, _ in pipes]

    try:
        yield ask
    finally:
        for worker in started:
            worker.kill()
            worker.join()


@contextmanager
def processes(connect, url, count):
    """Yields `run(body, pause)`, which gives the holds a second and the 99th percentile wait in ms."""

    def run(body=0.0, pause=0.0, seconds=1.0):
        start = time.monotonic() + 0.05
        visits = [visit for each in ask((start, start + seconds, body, pause)) for visit in each]
        require_no_overlap((entered, left) for _, entered, left in visits)
        waits = [entered - asked for asked, entered, _ in visits] or [0, 0]
        in_time = sum(left <= start + seconds for _, _, left in visits)
        return in_time / seconds, statistics.quantiles(waits, n=100)[98] * 1000

    with workers(count, _contend, connect, url) as ask:
        yield run
