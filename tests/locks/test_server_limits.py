"""Servers that are full or 32-bit, and numbers that Lua cannot hold."""

import pytest

from redislock import LockError
from redislock.cache.protocol import BLOOM
from redislock.locks import scripts

from ..model.store import AS_32_BIT, KEYS


@pytest.mark.parametrize("limit", [None, 3])
async def test_sharers_are_renewed_when_memory_is_full(client, db, limit):
    lock = client.semaphore("a", limit) if limit else client.lock("a", shared=True)
    leases = [await lock.acquire() for _ in range(2)]
    db.config_set("maxmemory", 1)
    for lease in leases:
        await lease.extend(100)
    assert [holder.remaining > 90 for holder in (await client.inspect("a")).holders] == [True, True]


def test_a_lock_on_a_32_bit_server(db):
    """The state machine runs every other path in the same way."""
    fence = db.eval(AS_32_BIT + scripts.ACQUIRE.source, 6, *KEYS, "a-1 1 host ", "x", 366 * 86400_000, "")
    assert db.get("lock") == b"redislock/1 x %d a-1 1 host " % fence


def test_a_filter_of_over_256_mb_on_a_32_bit_server(db):
    db.set("filter", (b"rb1 r %d 1 1 ab" % (2**32 - 512)).ljust(64))
    assert db.eval(AS_32_BIT + BLOOM.source, 1, "filter", "test", "", 2**31, 1) == 0


async def test_call_never_rounds_an_integer(client, db):
    async with client.lock("a") as lease:
        assert await lease.call("INCRBY", "n", 2**53 - 1) == 2**53 - 1
        for command in [
            ("INCRBY", "n", 2),
            ("DECRBY", "negative", 2**53 + 1),
            ("INCRBY", "largest", 2**63 - 1),
            ("BITFIELD", "bits", "GET", "u8", 0, "INCRBY", "i64", 0, 2**60 + 1),
        ]:
            with pytest.raises(LockError, match="ran, but"):
                await lease.call(*command)
        assert await lease.call("GET", "n") == b"%d" % (2**53 + 1)
