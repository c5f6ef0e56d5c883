"""`get_many`, and `invalidate` of several keys."""

import contextlib
import random

import pytest

from redislock import Deadlock, LockTimeout

from ..cli.test_doctor import DEPLOYMENT_PAGE, restricted
from ..support.deployments import Cluster, Sentinel, connect, leftovers
from ..support.world import real
from .conftest import waiting_processes


class Table:
    def __init__(self, caches, held=False, **rows):
        self.batches, self.held, self.version = [], held, 0

        async def load_many(keys):
            self.batches.append(keys)
            found = {key: rows.get(key, f"{key}{self.version}") for key in keys if key != "absent"}
            await caches.world.until(lambda: not self.held, 60)
            if isinstance(error := rows.get("error"), Exception):
                raise error
            return found

        self.load = caches.function(load_many)


def own_tags(key):
    return ["all", key]


@pytest.mark.parametrize(
    ("kind", "tags"), [(None, ()), (None, ["all"]), (Cluster, ()), (Cluster, own_tags), (Sentinel, own_tags)]
)
async def test_only_the_missing_keys_are_loaded_in_one_call(caches, server, kind, tags):
    with kind() if kind else contextlib.nullcontext(server) as deployment:
        cache, table = caches(deployment.url), Table(caches, zero=0, none=None)
        assert await cache.get_many(iter("ab"), table.load, ttl=600, tags=tags) == {"a": "a0", "b": "b0"}
        keys = ["zero", "b", "absent", "c", "b", "none", "a"]
        for _ in range(2):
            values = await cache.get_many(keys, table.load, ttl=600, tags=tags)
            assert list(values.items()) == [("zero", 0), ("b", "b0"), ("c", "c0"), ("a", "a0")]
        table.version = 1
        await cache.invalidate("a", "c", "a")
        assert await cache.get_many(list("abc"), table.load, ttl=600) == {"a": "a1", "b": "b0", "c": "c1"}
        assert table.batches == [["a", "b"], ["zero", "absent", "c", "none"], ["a", "c"]]


async def test_hits_take_one_round_trip_with_the_documented_rights(caches, server, proxy):
    rights = DEPLOYMENT_PAGE.read_text().split("ACL SETUSER redislock ")[2].partition("```")[0].split()
    restricted(server, *rights)
    cache, table = caches(proxy.url.replace("//", "//app:pw@")), Table(caches)
    keys = [f"k{n}" for n in range(50)]
    for tags in ((), ["all"]):
        for _ in range(3):
            proxy.requests.clear()
            assert len(await cache.get_many(keys, table.load, ttl=600, tags=tags)) == 50
        assert len([each for each in proxy.requests if b"value:k" in each]) == 1
    await cache.invalidate_tag("all")
    assert len(table.batches) == 2


async def test_overlapping_batches_load_each_key_once_and_all_end(world, caches, db):
    table, chance, fleet = Table(caches), random.Random(1), [caches() for _ in range(3)]
    batches = [chance.sample([f"k{n}" for n in range(40)], 25) for _ in range(12)]
    results = await world.gather(
        fleet[n % 3].get_many(keys, table.load, ttl=600) for n, keys in enumerate(batches)
    )
    assert results == [{key: f"{key}0" for key in keys} for keys in batches]
    loaded = [key for batch in table.batches for key in batch]
    assert len(loaded) == len(set(loaded)) and len(table.batches) <= 12
    assert all(b"}value:" in key for key in leftovers(db))


async def test_a_batch_stores_its_own_keys_before_it_waits_for_anothers(world, caches, cache, db):
    slow, quick = Table(caches, held=True), Table(caches)
    first = world.spawn(cache.get_many(["a", "b"], slow.load, ttl=600))
    await world.until(lambda: slow.batches)
    second = world.spawn(caches().get_many(["b", "c"], quick.load, ttl=600))
    await world.until(lambda: waiting_processes(db))
    assert await caches().get_or_load("c", caches.row().load, ttl=600) == "c0"
    with pytest.raises(LockTimeout, match="'a'"):
        await caches().get_many(["a"], quick.load, ttl=600, timeout=0.05)
    slow.held = False
    assert (await first, await second) == ({"a": "a0", "b": "b0"}, {"b": "b0", "c": "c0"})
    assert quick.batches == [["c"]]


async def test_a_waiter_loads_what_a_failed_batch_did_not(world, caches, cache, db):
    failing, table = Table(caches, held=True, error=KeyError()), Table(caches)
    first = world.spawn(cache.get_many(["a", "b"], failing.load, ttl=600))
    await world.until(lambda: failing.batches)
    second = world.spawn(caches().get_many(["a", "b"], table.load, ttl=600))
    await world.until(lambda: waiting_processes(db))
    failing.held = False
    with pytest.raises(KeyError):
        await first
    assert await second == {"a": "a0", "b": "b0"} and table.batches == [["a", "b"]]


@pytest.mark.parametrize("how", ["invalidate", "invalidate_tag"])
async def test_an_invalidation_voids_only_its_part_of_a_batch_under_way(world, caches, cache, how):
    table, options = Table(caches, held=True), {"ttl": 600, "tags": lambda key: [key]}
    first = world.spawn(cache.get_many(["a", "b"], table.load, **options))
    await world.until(lambda: table.batches)
    table.version = 1
    await getattr(caches(), how)("a")
    table.held = False
    await first
    assert await cache.get_many(["a", "b"], table.load, **options) == {"a": "a1", "b": "b0"}


async def test_one_shard_that_is_down_costs_only_its_keys(caches):
    with Cluster(node_timeout_ms=60000) as cluster:
        cache, table, keys = caches(cluster.url), Table(caches), [f"k{n}" for n in range(30)]
        expected = await cache.get_many(keys, table.load, ttl=600)
        lost = connect(cluster.servers[2]).keys("*}value:*")
        cluster.servers[2].kill()
        assert await cache.get_many(keys, table.load, ttl=600) == expected
        assert 0 < len(table.batches[1]) == len(lost) < 30


async def test_the_local_tier_serves_a_batch(world, caches, db):
    cache, table = caches(local_size=10), Table(caches)

    async def asks_nothing():
        db.config_resetstat()
        assert await cache.get_many(["a", "b"], table.load, ttl=600) == {"a": "a0", "b": "b0"}
        return "cmdstat_evalsha" not in db.info("commandstats")

    await world.until(asks_nothing)


async def test_mistakes(caches, cache, db):
    async def by_id(_keys):
        return {7: "row"}

    async def again(keys):
        return await cache.get_many(keys, caches.function(by_id), ttl=1)

    async def as_list(keys):
        return keys

    table = Table(caches)
    assert await cache.get_many([], table.load, ttl=1) == {}
    await cache.invalidate(*[])
    for keys, load, error, text in [
        ("ab", table.load, TypeError, "list of keys"),
        ([7], table.load, TypeError, "must be a string"),
        (map(str, range(10**9)), table.load, ValueError, "at most 10,000"),
        (["p:7"], caches.function(by_id), TypeError, "'p:7', not by 7"),
        (["a"], caches.function(as_list), TypeError, "not a list"),
        (["a"], caches.function(again), Deadlock, "own loader"),
    ]:
        with pytest.raises(error, match=text):
            await cache.get_many(keys, load, ttl=1)
    assert not table.batches and leftovers(db) == []
    assert real(cache).stats()["hits"] == 0
