"""The Bloom filter."""

import pytest

import redislock
from redislock import LockError, LockUnavailable
from redislock.cache.protocol import BLOOM

from ..support.deployments import land_late
from ..support.twins import filter_of
from ..support.world import real, session_of


def keys(kind, count):
    return [f"{kind}:{number}" for number in range(count)]


async def passing(bloom, candidates):
    return sum([await bloom.might_contain(key) for key in candidates])


@pytest.mark.parametrize(("error_rate", "removable"), [(0.01, False), (0.05, True)])
async def test_the_measured_error_rate_is_near_the_one_asked_for(caches, error_rate, removable):
    bloom = caches.bloom(capacity=4000, error_rate=error_rate, removable=removable)
    await bloom.build(lambda: keys("real", 4000))
    assert await passing(bloom, keys("real", 4000)) == 4000
    assert await passing(bloom, keys("unknown", 8000)) / 8000 == pytest.approx(error_rate, rel=0.3)


async def test_a_key_that_was_never_added_reaches_no_loader(caches, cache):
    bloom, row = caches.bloom(capacity=100), caches.row()
    await bloom.build(list)
    assert await cache.get_or_load("k", row.load, ttl=60, bloom=real(bloom)) is None and not row.loads
    await bloom.add("k")
    assert await cache.get_or_load("k", row.load, ttl=60, bloom=real(bloom)) == "old"


async def test_a_filter_that_is_missing_half_built_evicted_or_down_lets_keys_through(caches, db, server):
    bloom = caches.bloom(capacity=1000)
    await bloom.add("one")  # which must not make a filter of that key alone
    assert await bloom.might_contain("real")

    def failing():
        yield from keys("real", 600)
        raise KeyError

    with pytest.raises(KeyError):
        await bloom.build(failing)
    assert await bloom.might_contain("real")

    def evicted():
        yield from keys("real", 300)
        db.flushall()

    with pytest.raises(LockError, match="evicted"):
        await bloom.build(evicted)
    assert await bloom.might_contain("real")
    await bloom.build(list)
    assert not await bloom.might_contain("real")
    server.kill()
    assert await bloom.might_contain("real")


async def test_an_addition_during_a_build_is_kept_whatever_size_its_caller_names(caches):
    bloom, other = caches.bloom(capacity=1000), caches.bloom(capacity=5, error_rate=0.3)

    async def snapshot():
        await other.add("meanwhile")
        return ["earlier"]

    await bloom.build(caches.function(snapshot))
    assert [await bloom.might_contain(key) for key in ("earlier", "meanwhile", "never")] == [
        True,
        True,
        False,
    ]


async def test_removal_never_takes_another_key_with_it(caches):
    bloom = caches.bloom(capacity=20, removable=True)  # so small that counters stick
    await bloom.build(lambda: keys("kept", 20))
    await bloom.add_many(keys("gone", 400))
    for key in keys("gone", 400):
        await bloom.remove(key)
    assert await passing(bloom, keys("kept", 20)) == 20


async def test_removal_works_and_is_never_sent_twice(caches, proxy):
    bloom = caches.bloom(proxy.url, capacity=100, removable=True)
    await bloom.build(lambda: ["k", "k"])
    proxy.lose_reply_to(BLOOM.sha)
    with pytest.raises(LockUnavailable):
        await bloom.remove("k")
    assert await bloom.might_contain("k")
    await bloom.remove("k")
    assert not await bloom.might_contain("k")


async def test_mistakes(caches):
    bloom = caches.bloom(capacity=10)
    await bloom.build(lambda: ["k"])
    with pytest.raises(LockError, match="removable=True"):
        await bloom.remove("k")
    with pytest.raises(TypeError, match="function"):
        await bloom.build(["k"])
    with pytest.raises(TypeError, match="list of keys"):
        await bloom.add_many("key")
    for settings in ({"capacity": 0}, {"capacity": 10**9}, {"capacity": 1, "error_rate": 1.0}):
        with pytest.raises(ValueError, match=r"capacity|error_rate"):
            caches.bloom(**settings)


async def test_a_build_that_a_later_configure_cuts_short_turns_no_key_away(world, caches, server):
    redislock.configure(server.url)
    client = world.client(...)
    bloom, first = filter_of(world, client), session_of(client)

    async def rows():
        redislock.configure(server.url, ttl=20)
        await world.until(lambda: first.closed)
        return ["real"]

    with pytest.raises(LockUnavailable, match="closed"):
        await bloom.build(caches.function(rows))
    assert await bloom.might_contain("real")


async def test_a_late_copy_of_a_builds_start_wipes_nothing(caches, proxy, db):
    bloom = caches.bloom(proxy.url, capacity=1000)

    def rows():
        yield from keys("real", 300)
        land_late(db, next(request for request in proxy.requests if b"begin" in request))

    await bloom.build(rows)
    assert await passing(bloom, keys("real", 300)) == 300
