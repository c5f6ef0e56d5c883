"""Threads that keep the GIL, as `json.loads` or a large sort does, make everything slow and lose nothing.

It takes the default ttl: with a shorter one, the few turns that a renewal needs would not fit.
"""

import ctypes
import sys
import threading
import time

import pytest

from ..support.alone import alone

HOGS, TURN, SECONDS = 4, 0.5, 40
CLIENTS = 2  # which thread gets the GIL is chance, so one client alone is often lucky


async def hold_beside_hogs(world):
    clients = [world.client() for _ in range(1 if world.is_async else CLIENTS)]
    leases = [await client.lock(f"held:{number}").acquire() for number, client in enumerate(clients)]
    sleep_with_the_gil, go = ctypes.PyDLL(None).usleep, threading.Event()
    end = time.monotonic() + SECONDS

    def hog():
        go.wait()
        while time.monotonic() < end:
            sleep_with_the_gil(int(TURN * 1e6))

    async def work(number):
        errors = []
        while time.monotonic() < end:
            try:
                async with clients[number].lock(f"work:{number}"):
                    pass
            except Exception as error:
                errors.append(error)
        return errors

    for _ in range(HOGS):
        threading.Thread(target=hog, daemon=True).start()
    workers = [world.spawn(work(number)) for number in range(len(clients))]
    go.set()
    errors = [error for worker in workers for error in await worker]
    lost = [lease.name for lease in leases if lease.lost]
    assert not lost and not errors, f"lost {lost}; {errors}"


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
async def test_four_threads_that_each_keep_the_gil_half_a_second(world):
    alone(hold_beside_hogs, world, within=SECONDS + 30)
