"""Readers, semaphores and several names, beside our own exclusive lock."""

import time
from contextlib import ExitStack, contextmanager

import redislock
from redislock.testing import Server

from . import workloads
from .harness import Row, rate


def reader_release(client, name, readers):
    """Microseconds to release one reader among so many."""
    lock = client.lock(name, shared=True, ttl=3600)
    leases = [lock.acquire() for _ in range(readers)]

    def run():
        spent = 0
        for _ in range(1000):
            start = time.perf_counter()
            leases.pop(len(leases) // 2).release()
            spent += time.perf_counter() - start
            leases.append(lock.acquire())
        return spent * 1000

    return run


def several(client, count):
    names = [f"product:{number}" for number in range(count)]

    def together():
        with client.lock_all(names):
            pass

    def singly():
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(client.lock(name))

    def in_turn():
        for name in names:
            with client.lock(name):
                pass

    return {
        "lock_all": lambda: rate(together),
        "single locks, in turn": lambda: rate(in_turn),
        "single locks, nested": lambda: rate(singly),
    }


@contextmanager
def rows():
    with Server() as server, redislock.Client(server.url) as client:
        kinds = {
            "Read lock": lambda name: client.lock(name, shared=True),
            "Semaphore": lambda name: client.semaphore(name, 5),
        }
        exclusive = workloads.one_thread(client.lock)
        yield [
            *(
                Row(
                    f"{kind}, uncontended",
                    "cycles/s",
                    {kind.lower(): workloads.one_thread(make), "our exclusive lock": exclusive},
                    {"our exclusive lock": 0.85},
                )
                for kind, make in kinds.items()
            ),
            Row("10 free names", "cycles/s", several(client, 10), {"single locks, in turn": 3}),
            Row("1,000 free names", "cycles/s", several(client, 1000), rounds=3),
            Row(
                "Releasing one reader",
                "µs",
                {f"among {n:,}": reader_release(client, f"read:{n}", n) for n in (10_000, 10)},
                {"among 10": 0.85},
                lower_is_better=True,
            ),
        ]
