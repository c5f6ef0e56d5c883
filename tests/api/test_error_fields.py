"""What a program can read from an error."""

import os
import pickle

import pytest

from redislock import LockLost, LockTimeout


async def timeout_of(lock, timeout=0.02):
    with pytest.raises(LockTimeout) as caught:
        await lock.acquire(timeout)
    return pickle.loads(pickle.dumps(caught.value))


@pytest.mark.parametrize("timeout", [0, 0.02])
async def test_a_timeout_names_the_busy_lock_and_its_holder(client, other, timeout):
    lease = await other.lock("b", label="nightly").acquire()
    error = await timeout_of(client.lock_all(["a", "b"]), timeout)
    (holder,) = error.holders
    assert (error.name, error.retry_after) == ("b", None)
    assert (holder.token, holder.pid, holder.label, holder.fence) == (
        lease.token,
        os.getpid(),
        "nightly",
        lease.fence,
    )
    assert 20 < holder.remaining <= 30 and 0 <= holder.held_for < 10


async def test_of_many_sharers_it_names_the_first(client, other):
    tokens = [(await other.lock("a", shared=True).acquire()).token for _ in range(25)]
    assert [holder.token for holder in (await timeout_of(client.lock("a"))).holders] == tokens[:20]


async def test_it_names_another_librarys_holder(client, db):
    db.set("lock:a", "theirs")
    (holder,) = (await timeout_of(client.lock("a"))).holders
    assert (holder.token, holder.mode, holder.remaining) == ("theirs", "foreign", None)


async def test_a_loss_names_the_lock_that_was_lost(client, other):
    with pytest.raises(LockLost) as caught:
        async with client.lock_all(["a", "b"]) as lease:
            await other.force_release("b")
            await lease.wait_lost()
    assert pickle.loads(pickle.dumps(caught.value)).name == "b"
