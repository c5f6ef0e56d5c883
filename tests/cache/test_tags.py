"""After `invalidate_tag` has returned, no read gets an older value."""

import contextlib

import pytest

from redislock import LockUnavailable
from redislock.testing import Server

from ..support.deployments import Cluster, Sentinel, connect
from ..support.twins import outcome
from ..support.world import real
from ..transport.upsets import SNAPSHOTS, crash
from .conftest import waiting_processes

SHOP = {"ttl": 600, "tags": ["shop:3"]}


def calls(db):
    counts = {name[8:]: each["calls"] for name, each in db.info("commandstats").items()}
    return {name: counts[name] for name in ("get", "mget", "evalsha") if name in counts}


@pytest.mark.parametrize("kind", [None, Cluster, Sentinel])
async def test_it_voids_its_values_and_no_others(caches, server, kind):
    with kind() if kind else contextlib.nullcontext(server) as deployment:
        cache, row = caches(deployment.url), caches.row()
        tagged = {f"k{n}": [f"shop:{n % 2}", "all"] for n in range(8)} | {"plain": []}

        async def read():
            return [
                await cache.get_or_load(key, row.load, ttl=600, tags=tags) for key, tags in tagged.items()
            ]

        assert await read() == await read() == ["old"] * 9 and row.loads == 9
        row.value = "new"
        await caches(deployment.url).invalidate_tag("shop:1", "unused")
        assert await read() == ["old", "new"] * 4 + ["old"] and row.loads == 13
        await cache.invalidate_tag("all")
        assert await read() == ["new"] * 8 + ["old"]


@pytest.mark.parametrize("value", ["old", None, ""])
@pytest.mark.parametrize("options", [{}, {"stale": 60}, {"sliding": True}], ids=str)
async def test_a_reader_need_not_name_the_tag(caches, cache, value, options):
    await cache.get_or_load("k", caches.row(value).load, **SHOP, **options)
    assert await cache.get_or_load("k", caches.row("new").load, ttl=600, **options) == value
    await cache.invalidate_tag("shop:3")
    assert await cache.get_or_load("k", caches.row("new").load, ttl=600, **options) == "new"


async def test_a_value_that_was_stored_without_the_tag_is_not_trusted(caches, cache):
    await cache.get_or_load("k", caches.row().load, ttl=600)
    await cache.invalidate_tag("shop:3")
    assert await cache.get_or_load("k", caches.row("new").load, **SHOP) == "new"


@pytest.mark.parametrize("first", ["old", KeyError("no such row")], ids=["value", "error"])
async def test_a_load_under_way_gives_later_readers_nothing(world, caches, cache, db, first):
    slow, fresh = caches.row(first, held=True), caches.row("new")
    leader = world.spawn(cache.get_or_load("k", slow.load, **SHOP))
    await world.until(lambda: slow.loads)
    await caches().invalidate_tag("shop:3")
    later = [world.spawn(each.get_or_load("k", fresh.load, **SHOP)) for each in (cache, caches())]
    await world.until(lambda: waiting_processes(db) and real(cache).stats()["waits"])
    slow.held = False
    assert [await each for each in later] == ["new", "new"] and fresh.loads == 1
    with contextlib.suppress(KeyError):
        await leader
    assert await cache.get_or_load("k", slow.load, ttl=600) == "new"


async def test_many_misses_make_one_load(world, caches):
    row, fleet = caches.row(), [caches() for _ in range(3)]
    for loads in (1, 2):
        assert set(await world.gather(each.get_or_load("k", row.load, **SHOP) for each in fleet * 5)) == {
            "old"
        }
        assert row.loads == loads
        await fleet[0].invalidate_tag("shop:3")


@pytest.mark.parametrize("evicted", ["*}tag:*", "*}stamps:*"])
async def test_an_eviction_brings_nothing_back(caches, cache, db, evicted):
    await cache.get_or_load("k", caches.row().load, **SHOP)
    assert db.delete(*db.keys(evicted)) == 1
    await cache.invalidate_tag("shop:3")
    await cache.get_or_load("other", caches.row().load, **SHOP)  # which gives the tag a version again
    assert await cache.get_or_load("k", caches.row("new").load, ttl=600) == "new"


async def test_a_snapshot_does_not_bring_a_version_back(world, caches):
    with Server(*SNAPSHOTS) as server:
        cache, db = caches(server.url), connect(server)
        await cache.get_or_load("k", caches.row().load, **SHOP)
        (tag,) = db.keys("*}tag:*")
        db.save()
        await crash(world, server)
        await caches(server.url).get_or_load("another", caches.row().load, ttl=600)
        assert not db.exists(tag)


async def test_it_reaches_the_local_tier(world, caches, db):
    near, row = caches(local_size=10), caches.row()

    async def is_local():
        for key, tag in (("k", "shop:3"), ("other", "shop:4")):
            await near.get_or_load(key, row.load, ttl=600, tags=[tag])
        return all(map(real(near)._guard()[0].local.get, ("k", "other")))

    await world.until(is_local)
    row.value = "new"
    await caches().invalidate_tag("shop:3")
    await world.until(lambda: not real(near)._guard()[0].local.get("k"), 2)
    assert real(near)._guard()[0].local.get("other")
    await world.until(is_local)
    row.value = "newest"
    await near.invalidate_tag("shop:3")
    assert await near.get_or_load("k", row.load, ttl=600) == "newest"


async def test_what_it_costs(caches, cache, db):
    async def load_many(keys):
        return dict.fromkeys(keys, 1)

    await cache.warm(map(str, range(1000)), caches.function(load_many), **SHOP)
    for _ in range(2):  # the second time, the scripts are loaded
        await cache.get_or_load("plain", caches.row().load, ttl=600)
        await cache.invalidate_tag("other")
    db.config_resetstat()
    await cache.get_or_load("plain", caches.row().load, ttl=600)
    assert calls(db) == {"get": 1}
    await cache.invalidate_tag("shop:3")
    assert calls(db) == {"get": 1, "evalsha": 1} and db.info("commandstats")["cmdstat_del"]["calls"] == 2
    assert await cache.warm(map(str, range(1000)), caches.function(load_many), **SHOP) == 1000


@pytest.mark.parametrize(
    ("ttl", "least"), [(86400, 86400 * 0.9), (lambda _: 86400, 86400 * 0.9), (None, None)]
)
async def test_a_tag_outlives_its_values(caches, cache, db, ttl, least):
    await cache.get_or_load("k", caches.row().load, ttl=ttl, tags=["t"])
    await cache.get_or_load("brief", caches.row().load, ttl=1, tags=["t"])
    life = db.ttl(*db.keys("*}tag:t"))
    assert life > least if least else life == -1


async def test_a_write_and_a_decorator_take_tags(world, caches, cache):
    rows = {7: "old"}

    async def product(shop, id, currency="EUR"):
        return rows[id]

    async def writer():
        return "written"

    if not world.is_async:

        def product(shop, id, currency="EUR"):
            return rows[id]

    product = real(cache).cached("product:{id}:{currency}", ttl=600, tags=["shop:{shop}"])(product)
    assert await outcome(world, product(3, 7)) == "old"
    rows[7] = "new"
    await cache.invalidate_tag("shop:3")
    assert await outcome(world, product(3, 7)) == "new"
    await cache.write("product:7:EUR", caches.function(writer), **SHOP)
    assert await outcome(world, product(3, 7)) == "written"
    for args, fields in (((), {"id": 7}), ((3, 7), {})):
        rows[7] += "er"
        await outcome(world, product.invalidate(*args, **fields))
        assert await outcome(world, product(3, 7)) == rows[7]
    with pytest.raises(TypeError, match="pass id="):
        product.invalidate(shop=3)


@pytest.mark.parametrize("tags", ["shop:3", [3], [""], ["~rl{"], map(str, range(10**9))])
async def test_bad_tags(caches, cache, tags):
    with pytest.raises((TypeError, ValueError), match="tag"):
        await cache.get_or_load("k", caches.row().load, ttl=1, tags=tags)


async def test_it_raises_without_redis(caches, proxy):
    proxy.go_down()
    with pytest.raises(LockUnavailable, match="invalidate tag 'shop:3'"):
        await caches(proxy.url).invalidate_tag("shop:3")


async def test_a_stamp_that_is_sent_twice_does_not_bring_back_an_ended_version(world, caches, cache, proxy):
    cut_off, row = caches(proxy.url), caches.row()
    await cut_off.get_or_load("warm-up", row.load, ttl=600, tags=["other"])
    proxy.hold_replies_from(b"tag:shop:3\r\n$16")  # the stamp, whose first argument is a version
    stalled = world.spawn(cut_off.get_or_load("another", row.load, **SHOP))
    await world.until(lambda: connect(world.server).keys("*tag:shop:3"))
    assert await cache.get_or_load("k", row.load, **SHOP) == "old"
    row.value = "new"
    await cache.invalidate_tag("shop:3")
    proxy.cut()
    proxy.resume()
    await stalled
    assert await cache.get_or_load("k", row.load, **SHOP) == "new"
