"""An option is honoured or refused. It is never silently ignored."""

import pytest

from redislock import LockError, LockLost
from redislock.testing import Server

from ..support.twins import TopLevel, cache_of, filter_of, returning
from ..support.world import real

REFUSALS = (TypeError, ValueError, LockError)


@pytest.fixture(params=["lock", "lock_all", "top level"])
def reentrant(request, world, client):
    def reentrant(**options):
        if request.param == "lock_all":
            return client.lock_all(["a", "b"], reentrant=True, **options)
        source = client if request.param == "lock" else TopLevel(world)
        return source.lock("a", reentrant=True, **options)

    return reentrant


async def test_max_hold_on_re_entry(world, reentrant):
    entered = False
    try:
        async with reentrant(), reentrant(max_hold=0.2, cancel_on_lost=False) as inner:
            entered = True
            await world.until(lambda: inner.lost, 2)
    except REFUSALS as error:
        assert isinstance(error, LockLost) if entered else "max_hold" in str(error)
    else:
        pytest.fail("the block outlasted max_hold, and did not raise")


async def test_min_hold_on_re_entry(reentrant, other):
    async with reentrant() as outer:
        try:
            async with reentrant(min_hold=20):
                refused = False
        except REFUSALS as error:
            refused = True
            assert "min_hold" in str(error) and outer.held
    assert await other.lock("a").locked() != refused


async def read_through(world, cache, known):
    """The values of a key that the filter knows, and of one that it does not."""
    load = returning(world, "loaded")
    return [await cache.get_or_load(key, load, ttl=60, bloom=real(known)) for key in ("real", "unreal")]


@pytest.mark.parametrize("place", ["server", "database"])
async def test_a_filter_in_another_place(world, client, place):
    with Server() as second:
        known = filter_of(world, world.client(second.url if place == "server" else f"{world.server.url}/1"))
        await known.build(lambda: ["real"])
        try:
            values = await read_through(world, cache_of(world, client), known)
        except REFUSALS as error:
            assert "filter" in str(error).lower()
        else:
            assert values == ["loaded", None]


@pytest.mark.parametrize("made_from", ["the same URL", "another spelling", "a redis-py client"])
async def test_a_filter_of_another_client_for_the_same_database_works(world, client, made_from):
    url = world.server.url
    sources = {"the same URL": url, "another spelling": f"{url}/0"}
    source = sources.get(made_from) or world.redis.Redis.from_url(url)
    known = filter_of(world, world.client(source, prefix="other:"))
    await known.build(lambda: ["real"])
    assert await read_through(world, cache_of(world, client), known) == ["loaded", None]
