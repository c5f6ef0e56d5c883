"""A hot key expires."""

import asyncio
import subprocess
import sys

import pytest

from redislock import Deadlock, LockError, LockTimeout

from ..support.deployments import Cluster, Independent, Sentinel, leftovers
from ..support.world import real
from .conftest import value_key, waiting_processes

CALLERS = """
    import redis
    from tests.cache.conftest import Caches
    caches, db = Caches(world), redis.Redis.from_url(url)
    cache = caches(url, lease_ttl={lease_ttl})

    async def load():
        db.incr("loads")
        await world.until(lambda: db.exists("go"), 60)
        return os.getpid()

    jobs = [world.spawn(cache.get_or_load("k", caches.function(load), ttl=600)) for _ in range({count})]
    say("asking")
    say(*{{await job for job in jobs}})
"""


async def test_a_hit_is_one_get_and_takes_no_lock(caches, cache, db):
    row = caches.row({"id": 1})
    assert await cache.get_or_load("k", row.load, ttl=600) == {"id": 1}

    async def is_one_get():  # once the client has finished subscribing
        db.config_resetstat()
        assert await cache.get_or_load("k", row.load, ttl=600) == {"id": 1}
        return {name for name in db.info("commandstats") if "config" not in name} == {"cmdstat_get"}

    await caches.world.until(is_one_get)
    assert row.loads == 1 and leftovers(db) == [value_key(db)]


async def test_a_thousand_callers_in_four_processes_cause_one_load(world, child, db):
    processes = [child(CALLERS.format(count=250, lease_ttl=10)) for _ in range(4)]
    for process in processes:
        process.line()
    await world.until(lambda: waiting_processes(db) == 3)
    db.set("go", 1)
    assert len({process.line() for process in processes}) == 1
    assert db.get("loads") == b"1"


async def test_waiters_are_woken_together_and_not_passed_through_the_lock(world, caches, db):
    row = caches.row(held=True)
    jobs = [world.spawn(caches(lease_ttl=60).get_or_load("k", row.load, ttl=600)) for _ in range(6)]
    await world.until(lambda: waiting_processes(db) == 5 and len(db.pubsub_channels()) == 6)
    (counter,) = db.keys("*fence")
    fence, row.held = db.get(counter), False
    await world.until(lambda: all(job.done() for job in jobs), 2)
    assert [await job for job in jobs] == ["old"] * 6
    assert db.get(counter) == fence


async def test_a_slow_load_keeps_its_lease(world, caches):
    row = caches.row(held=True)
    jobs = [world.spawn(caches(lease_ttl=0.6).get_or_load("k", row.load, ttl=600)) for _ in range(2)]
    await world.sleep(1.5)
    row.held = False
    assert [await job for job in jobs] == ["old"] * 2 and row.loads == 1


@pytest.mark.parametrize("pushes", [True, False])
async def test_waiters_are_told_of_a_failure_instead_of_trying(world, caches, cache, db, pushes):
    if not pushes:
        db.execute_command("ACL", "SETUSER", "default", "-@pubsub")
    row = caches.row(KeyError("secret"), held=True)
    leader = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.until(lambda: row.loads)
    others = [world.spawn(each.get_or_load("k", row.load, ttl=600)) for each in (cache, caches(), caches())]
    await world.until(
        lambda: waiting_processes(db) == 2 and real(cache)._guard()[0].flights._flights["k"].followers
    )
    row.held = False
    with pytest.raises(KeyError):
        await leader
    for job in others:
        with pytest.raises(KeyError):
            await job
    assert row.loads == 3 and leftovers(db) == []  # one in each process
    assert await cache.get_or_load("k", caches.row("recovered").load, ttl=600) == "recovered"


async def test_one_takes_over_from_a_loader_that_dies(world, caches, child, db):
    doomed, row = child(CALLERS.format(count=1, lease_ttl=1)), caches.row()
    await world.until(lambda: db.exists("loads"))
    jobs = [world.spawn(caches().get_or_load("k", row.load, ttl=600)) for _ in range(3)]
    await world.until(lambda: waiting_processes(db) == 3)
    doomed.kill()
    assert [await job for job in jobs] == ["old"] * 3 and row.loads == 1


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_a_follower_takes_over_from_a_cancelled_leader(world, caches, cache):
    row = caches.row(held=True)
    leader = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.until(lambda: row.loads)
    follower = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.sleep(0.05)
    leader.cancel()
    await world.until(lambda: row.loads == 2, 2)
    row.held = False
    assert await follower == "old" and leader.cancelled()


async def test_timeout_bounds_the_wait_for_anothers_load(world, caches, cache):
    row = caches.row(held=True)
    leader = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.until(lambda: row.loads)
    for each in (cache, caches()):
        with pytest.raises(LockTimeout):
            await each.get_or_load("k", row.load, ttl=600, timeout=0.05)
    row.held = False
    assert await leader == "old"


async def test_the_old_value_is_served_while_one_caller_refreshes(world, caches, cache, db):
    row = caches.row()
    await cache.get_or_load("k", row.load, ttl=100, stale=50)
    db.expire(value_key(db), 40)
    row.value, row.held = "new", True
    refresher = world.spawn(cache.get_or_load("k", row.load, ttl=100, stale=50))
    await world.until(lambda: row.loads == 2)
    for each in (cache, caches()):
        assert await each.get_or_load("k", row.load, ttl=100, stale=50) == "old"
    with pytest.raises(LockTimeout):  # a caller that did not ask for stale values gets none
        await caches().get_or_load("k", row.load, ttl=100, timeout=0)
    row.held = False
    assert await refresher == "new" and row.loads == 2


async def test_a_failed_refresh_serves_the_old_value_and_is_not_hammered(caches, cache, db):
    row = caches.row()
    await cache.get_or_load("k", row.load, ttl=100, stale=50)
    db.expire(value_key(db), 40)
    row.value = KeyError()
    assert [await cache.get_or_load("k", row.load, ttl=100, stale=50) for _ in range(20)] == ["old"] * 20
    assert 2 <= row.loads <= 4


async def test_an_early_refresh_runs_once_in_the_background(world, caches, cache, db):
    row, second = caches.row(), caches()
    await cache.get_or_load("k", row.load, ttl=100, refresh_early=20)
    db.expire(value_key(db), 15)
    row.value, row.held = "new", True
    for each in [cache, second] * 3:
        assert await each.get_or_load("k", row.load, ttl=100, refresh_early=20) == "old"
    await world.until(lambda: row.loads == 2)
    row.held = False
    await world.until(lambda: db.ttl(value_key(db)) > 80)
    assert await second.get_or_load("k", row.load, ttl=100) == "new" and row.loads == 2


async def test_the_decorator(world, cache):
    calls = []

    def product(product_id, currency="EUR"):
        calls.append(product_id)
        return [product_id, currency]

    async def async_product(product_id, currency="EUR"):
        return product(product_id, currency)

    cached = cache.cached("product:{product_id}:{currency}", ttl=600)(
        async_product if world.is_async else product
    )
    for _ in range(2):
        assert (await cached(7) if world.is_async else cached(7)) == [7, "EUR"]
    await cache.invalidate("product:7:EUR")
    assert (await cached(product_id=7) if world.is_async else cached(product_id=7)) == [7, "EUR"]
    assert calls == [7, 7]
    with pytest.raises(TypeError, match="async def"):
        cache.cached("k", ttl=1)(product if world.is_async else asyncio.sleep)


async def test_a_loader_that_asks_for_its_own_key_is_a_deadlock(caches, cache):
    async def load():
        return await cache.get_or_load("k", caches.row().load, ttl=1)

    for run in (lambda f: cache.get_or_load("k", f, ttl=1), lambda f: cache.write("k", f)):
        with pytest.raises(Deadlock):
            await run(caches.function(load))


async def test_warming_loads_only_what_is_missing_and_respects_an_invalidation(caches, cache):
    batches = []

    async def load_many(keys):
        batches.append(keys)
        await cache.invalidate("k1")
        return {key: key.upper() for key in keys if key != "k2"}

    await cache.get_or_load("k0", caches.row("kept").load, ttl=600)
    assert await cache.warm((f"k{n}" for n in range(1200)), caches.function(load_many), ttl=600) == 1197
    assert [len(batch) for batch in batches] == [499, 500, 200]
    values = [await cache.get_or_load(f"k{n}", caches.row("loaded").load, ttl=600) for n in (0, 1, 2, 1199)]
    assert values == ["kept", "loaded", "loaded", "K1199"]


@pytest.mark.parametrize("deployment", [Cluster, lambda: Sentinel(sentinels=1)])
async def test_other_topologies(world, caches, deployment):
    with deployment() as servers:
        first, second = caches(servers.url, local_size=10), caches(servers.url)
        for key in ("a", "b", "c", "{}d", "e}"):
            row = caches.row()
            assert (
                await world.gather([c.get_or_load(key, row.load, ttl=60) for c in (first, second)])
                == ["old"] * 2
            )
            await world.until(lambda k=key, r=row: held_locally(first, k, r))
            assert row.loads == 1
            await second.write(key, caches.row("new").load, ttl=60)
            await world.until(lambda k=key: not real(first)._guard()[0].local.get(k), 2)
            assert await first.get_or_load(key, row.load, ttl=60) == "new"


async def held_locally(cache, key, row):
    await cache.get_or_load(key, row.load, ttl=60)
    return real(cache)._guard()[0].local.get(key)


async def test_a_quorum_is_refused(world, cache):
    with Independent(3) as nodes, pytest.raises(LockError, match="quorum cannot"):
        await world.adapt(type(real(cache))(real(world.quorum(nodes.urls)))).invalidate("k")


def test_importing_redislock_does_not_load_the_cache():
    program = "import sys, redislock; redislock.lock('a'); print([m for m in sys.modules if 'k.cache' in m])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_the_product_page_example():
    lines = subprocess.check_output([sys.executable, "examples/product_page.py"], text=True).splitlines()
    assert [line.partition(" saw ")[2] for line in lines] == [
        "Kettle at 30.00; queries: 50",
        "Kettle at 30.00; queries: 1",
        "Kettle at 30.00; queries: 0",
        "None; queries: 1",
        "Kettle at 25.00; queries: 1",
        "Kettle at 25.00, Pan at 40.00, Whisk at 5.00; queries: 1",
        "Kettle at 25.00, Pan at 40.00, Whisk at 5.00; queries: 0",
        "Kettle at 12.50, Pan at 20.00, Whisk at 2.50; queries: 1",
        "Pan at 20.00; queries: 0",
    ]
