"""Clients, locks and caches can be sent to a worker, as joblib, Dask and Ray do. Leases stay behind."""

import pickle
import sys
import warnings

import cloudpickle
import pytest

import redislock

from ..support.alone import finish
from ..support.deployments import Independent
from ..support.twins import TopLevel, cache_of, filter_of, outcome, returning
from ..support.world import real


@pytest.fixture(params=[pickle, cloudpickle], ids=lambda module: module.__name__)
def copy(request, world):
    return lambda thing: world.adapt(pickle.loads(request.param.dumps(real(thing))))


@redislock.lock("report:{day}")
def build_report(day):
    return redislock.current_lease().name


async def test_a_client_keeps_its_settings_and_not_its_leases(world, copy, db):
    client = world.client(f"{world.server.url}/2", prefix="app:", ttl=7)
    lease = await client.lock("a").acquire()
    twin = copy(client)
    assert type(real(twin)) is type(real(client))
    assert twin.stats()["held"] == twin.stats()["acquired"] == 0
    assert await twin.lock("a").try_acquire() is None
    async with twin.lock("b") as own:
        assert 4 < own.remaining < 7 and await client.lock("b").locked()
    await twin.aclose()
    assert lease.held
    await lease.release()


@pytest.mark.parametrize("kind", ["lock", "semaphore", "lock_all", "top level"])
async def test_a_lock_keeps_its_options_and_not_its_leases(world, client, copy, kind):
    options = {"ttl": 7, "label": "nightly"}
    lock = {
        "lock": client.lock("a", **options),
        "semaphore": client.semaphore("a", 1, **options),
        "lock_all": client.lock_all(["a", "b"], **options),
        "top level": TopLevel(world).lock("a", **options),
    }[kind]
    async with lock as lease:
        twin = copy(lock)
        try_acquire = twin.atry_acquire if kind == "top level" and world.is_async else twin.try_acquire
        assert await try_acquire() is None
        with pytest.raises(redislock.LockError):
            await twin.release()
        assert lease.held
    async with twin as lease:
        assert 4 < lease.remaining < 7
        assert (await client.inspect("a")).holders[0].label == "nightly"
        assert await client.lock("b").locked() == (kind == "lock_all")


async def test_a_quorum_client_and_its_lock(world, copy):
    with Independent(3) as nodes, warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # the risks have been acknowledged
        client = world.quorum(nodes.urls, prefix="app:")
        lock = client.lock("a")
        async with lock:
            twin, twin_lock = copy(client), copy(lock)
            assert await twin.lock("a").try_acquire() is None
            assert await twin_lock.try_acquire() is None
        async with twin_lock:
            assert await client.lock("a").locked()
        await twin.aclose()


async def test_a_cache_and_a_filter(world, client, copy):
    cache, known = cache_of(world, client, prefix="app:", local_size=10), filter_of(world, client)
    await known.build(lambda: ["price"])
    for _ in range(2):  # the second read fills the local tier
        await cache.get_or_load("price", returning(world, 30), ttl=60, bloom=real(known))
    twin, twin_known = copy(cache), copy(known)
    assert await twin_known.might_contain("price") and not await twin_known.might_contain("nothing")
    await cache.write("price", returning(world, 25), ttl=60)
    assert await twin.get_or_load("price", returning(world, 0), ttl=60, bloom=real(twin_known)) == 25


def test_a_decorated_function_of_a_module_goes_by_name(server):
    assert pickle.loads(pickle.dumps(build_report))("mon") == "report:mon"


@pytest.mark.parametrize("kind", ["lock", "top level", "cached"])
async def test_a_decorated_function_runs_in_a_worker(world, client, tmp_path, kind):
    def function(day):
        return lease.name if (lease := redislock.current_lease()) else f"report:{day}"

    async def async_function(day):
        return function(day)

    decorator = {
        "lock": real(client).lock("report:{day}"),
        "top level": redislock.lock("report:{day}"),
        "cached": cache_of(world, client).cached("report:{day}", ttl=60),
    }[kind]
    decorated = decorator(async_function if world.is_async else function)
    assert await outcome(world, decorated("mon")) == "report:mon"
    (tmp_path / "job").write_bytes(cloudpickle.dumps(decorated))
    call = "pickle.load(open('job', 'rb'))('tue')"
    worker = f"import asyncio, pickle; print({f'asyncio.run({call})' if world.is_async else call})"
    done = finish([sys.executable, "-c", worker], 30, cwd=tmp_path)
    assert done.stdout == "report:tue\n", done.stderr


async def test_a_client_made_from_a_redis_py_object_says_to_use_a_url(world, copy):
    client = world.client(world.redis.Redis.from_url(world.server.url))
    for thing in (client, client.lock("a"), cache_of(world, client)):
        with pytest.raises(TypeError, match="URL"):
            copy(thing)


async def test_a_lease_cannot_be_copied(client, copy):
    async with client.lock("a") as lease:
        with pytest.raises(TypeError):
            copy(lease)
