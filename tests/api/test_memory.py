"""A lock object that lives for ever, such as a throttle, does not keep the leases that have ended."""

import gc
import time

import pytest

import redislock

from ..support.twins import TopLevel

ROUNDS = 30
EXPIRING = {"ttl": 0.5, "renew": False, "shared": True}


def leases_in_memory(name):
    gc.collect()
    leases = (each for each in gc.get_objects() if type(each) in (redislock.Lease, redislock.AsyncLease))
    return sum(lease.name == name for lease in leases)


@pytest.mark.parametrize("kind", ["lock", "semaphore", "lock_all", "top level", "max_hold", "forced out"])
async def test_leases_that_ended_without_a_release_are_freed(world, client, kind):
    name = f"throttle:{time.monotonic_ns()}"  # earlier tests may have left leases in this process
    lock = {
        "lock": client.lock(name, **EXPIRING),
        "semaphore": client.semaphore(name, ROUNDS, ttl=0.5, renew=False),
        "lock_all": client.lock_all([name, "z"], **EXPIRING),
        "top level": TopLevel(world).lock(name, **EXPIRING),
        "max_hold": client.lock(name, shared=True, max_hold=0.5),
        "forced out": client.lock(name, shared=True),
    }[kind]
    for _ in range(ROUNDS):
        last = await lock.acquire()
    if kind == "forced out":
        assert await client.force_release(name)
    await world.until(lambda: last.lost)
    await world.until(lambda: leases_in_memory(name) <= 2, 3)


async def test_release_still_reports_that_the_last_lease_expired(world, client):
    lock = client.lock("throttle", **EXPIRING)
    await lock.acquire()
    await world.until(lambda: client.stats()["held"] == 0)
    gc.collect()
    with pytest.raises(redislock.LockLost):
        await lock.release()
