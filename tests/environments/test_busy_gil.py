"""Threads that keep the GIL, as `json.loads` or a large sort does, make everything slow.

Which thread gets it next is chance. Beside these four a renewal can take over 30 s, so the ttl is longer.
"""

import ctypes
import sys
import threading
import time

import pytest

from ..support.alone import alone

HOGS, TURN, TTL, SECONDS = 4, 0.5, 60, 70
CLIENTS = 2  # one alone is often lucky

pytestmark = pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
sleep_with_the_gil = ctypes.PyDLL(None).usleep


async def test_a_client_that_was_held_up_renews_at_once(world, db):
    client = await world.listening()
    async with client.lock("a", ttl=3000):
        db.pexpire("lock:a", 100_000)
        sleep_with_the_gil(2_000_000)
        await world.until(lambda: db.pttl("lock:a") > 100_000)


async def hold_beside_hogs(world):
    clients = [world.client(ttl=TTL) for _ in range(1 if world.is_async else CLIENTS)]
    leases = [await client.lock(f"held:{number}").acquire() for number, client in enumerate(clients)]
    go, end = threading.Event(), time.monotonic() + SECONDS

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


async def test_four_threads_that_each_keep_the_gil_half_a_second(world):
    alone(hold_beside_hogs, world, within=SECONDS + 30)
