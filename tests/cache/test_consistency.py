"""Cache and database never disagree for longer than a write takes."""

import asyncio

import pytest

from redislock import LockLost, LockUnavailable
from redislock.cache import store
from redislock.cache.local import LocalTier
from redislock.runtime import now

from ..support.deployments import Sentinel, connect, land_late, leftovers, wait_for
from ..support.world import real
from ..transport.test_replicas import is_primary, once_replicated
from .conftest import value_key, waiting_processes
from .test_loading import held_locally


async def test_a_slow_load_never_overwrites_an_invalidation(world, caches, cache, db):
    row = caches.row(held=True)
    slow = world.spawn(cache.get_or_load("k", row.load, ttl=600))
    await world.until(lambda: row.loads)
    row.value = "new"
    await caches().invalidate("k")
    late = world.spawn(cache.get_or_load("k", row.load, ttl=600))  # it follows the slow load at first
    await world.until(lambda: real(cache)._guard()[0].flights._flights["k"].followers)
    row.held = False
    assert (await slow, await late) == ("old", "new")
    assert await cache.get_or_load("k", row.load, ttl=600) == "new" and row.loads == 2


async def test_readers_and_other_writers_wait_for_a_write(world, caches, cache, db):
    row, first, second = caches.row(), caches.row("done", held=True), caches.row()
    await cache.get_or_load("k", row.load, ttl=600)
    write = world.spawn(cache.write("k", first.load))
    await world.until(lambda: first.loads)
    jobs = [
        world.spawn(caches().get_or_load("k", row.load, ttl=600)),
        world.spawn(caches().write("k", second.load)),
    ]
    await world.until(lambda: waiting_processes(db) == 2)
    assert (row.loads, second.loads) == (1, 0)
    row.value, first.held = "new", False
    assert [await job for job in (write, *jobs)] == ["done", "new", "old"]


@pytest.mark.parametrize("disturbed", [False, True])
async def test_a_write_with_a_ttl_caches_its_result_unless_invalidated_meanwhile(caches, cache, disturbed):
    async def writer():
        if disturbed:
            await caches().invalidate("k")
        return "written"

    await cache.write("k", caches.function(writer), ttl=600)
    assert await cache.get_or_load("k", caches.row("loaded").load, ttl=600) == (
        "loaded" if disturbed else "written"
    )


async def test_a_late_copy_of_a_writes_start_hides_no_invalidation(caches, proxy, db):
    async def writer():
        await caches().invalidate("k")  # by someone who has changed the row again
        land_late(db, next(each for each in reversed(proxy.requests) if b"\r\nbegin\r\n" in each))
        return "written"

    cache = caches(proxy.url)
    await cache.invalidate("k")
    proxy.lose_reply_to(b"\r\nbegin\r\n")
    await cache.write("k", caches.function(writer), ttl=600)
    assert await cache.get_or_load("k", caches.row("newer").load, ttl=600) == "newer"


async def test_a_reader_that_waited_for_a_write_gets_its_result_and_loads_nothing(world, caches, cache, db):
    row, writer = caches.row(), caches.row("written", held=True)
    write = world.spawn(cache.write("k", writer.load, ttl=600))
    await world.until(lambda: writer.loads)
    read = world.spawn(caches().get_or_load("k", row.load, ttl=600))
    await world.until(
        lambda: any(b"PUBLISH" in each for key in db.keys("*waiters*") for each in db.hvals(key))
    )
    writer.held = False
    assert (await write, await read, row.loads) == ("written", "written", 0)


async def test_a_writer_that_raises_leaves_no_value(caches, cache, db):
    await cache.get_or_load("k", caches.row().load, ttl=600)
    with pytest.raises(KeyError):
        await cache.write("k", caches.row(KeyError()).load, ttl=600)
    assert leftovers(db) == []


async def test_a_writer_that_dies_midway_leaves_no_stale_value(caches, cache, child):
    await cache.get_or_load("k", caches.row().load, ttl=600)
    doomed = child("""
        from tests.cache.conftest import Caches
        await Caches(world)(url, lease_ttl=0.5).write("k", lambda: os._exit(3))
    """)
    assert doomed.wait() == 3
    assert await cache.get_or_load("k", caches.row("new").load, ttl=600) == "new"


async def test_a_writer_that_lost_its_lock_still_invalidates_and_says_so(caches, cache, db):
    async def stalled():
        db.flushall()
        await caches.world.spawn(caches(prefix="cache:").warm(["k"], caches.function(old_rows), ttl=600))

    async def old_rows(keys):
        return dict.fromkeys(keys, "old")

    with pytest.raises(LockLost):
        await cache.write("k", caches.function(stalled), ttl=600)
    assert leftovers(db) == []


async def test_a_write_that_is_cancelled_or_interrupted_still_invalidates(world, caches, cache, db):
    interruption = asyncio.CancelledError if world.is_async else KeyboardInterrupt

    async def stalled():
        db.flushall()  # with its lock gone, the old row can be cached again
        assert await caches().warm(["k"], lambda keys: {"k": "old"}, ttl=600) == 1
        raise interruption

    with pytest.raises(interruption):
        await cache.write("k", caches.function(stalled))
    await world.until(lambda: leftovers(db) == [], 2)


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_an_invalidation_that_is_cancelled_before_it_gets_through_still_does(world, caches, proxy, db):
    cache = caches(proxy.url)
    await cache.get_or_load("k", caches.row().load, ttl=600)
    proxy.go_down()
    invalidating = world.spawn(cache.invalidate("k"))
    await world.sleep(0)
    invalidating.cancel()
    await world.until(invalidating.done)
    assert invalidating.cancelled() and leftovers(db) == [value_key(db)]
    proxy.resume()
    await world.until(lambda: leftovers(db) == [], 2)


@pytest.mark.parametrize("how", ["invalidate", "write"])
async def test_invalidate_and_write_wait_for_the_replica(world, caches, pair, how):
    cache, replica = caches(pair.url), connect(pair.replica)
    await cache.get_or_load("k", caches.row().load, ttl=600)
    await world.until(lambda: replica.keys("*value:*"))
    writer = caches.row(held=True)
    change = world.spawn(cache.write("k", writer.load)) if how == "write" else None

    async def finish():
        writer.held = False
        await (change or cache.invalidate("k"))

    await world.until(lambda: writer.loads or not change)
    pair.link.hold()
    await once_replicated(world, pair, finish())
    assert not replica.keys("*value:*")


async def test_a_waiter_takes_no_value_from_a_primary_that_may_have_been_replaced(world, caches, pair):
    reader, slow = caches(pair.url), caches.row(held=True)
    load = world.spawn(caches(pair.url).get_or_load("k", slow.load, ttl=600))
    await world.until(lambda: slow.loads)
    read = world.spawn(reader.get_or_load("k", caches.row("new").load, ttl=600))
    await world.until(lambda: waiting_processes(connect(pair.primary)))
    pair.replica.kill()

    async def has_noticed():
        return await reader.get_or_load("probe", caches.row().load, ttl=600, fallback="down") == "down"

    await world.until(has_noticed)
    slow.held = False
    assert (await load, await read) == ("old", "new")


async def test_invalidate_and_write_raise_when_redis_is_down(caches, cache, server, monkeypatch):
    monkeypatch.setattr(store, "RETRY_FOR", 0.1)
    await cache.invalidate("k")
    server.kill()
    writer = caches.row()
    with pytest.raises(LockUnavailable, match="invalidate"):
        await cache.invalidate("k")
    with pytest.raises(LockUnavailable):
        await cache.write("k", writer.load, timeout=0.1)
    assert not writer.loads


async def test_no_stale_read_from_a_primary_that_has_been_replaced(world, caches):
    with Sentinel() as deployment:
        reader, row = caches(deployment.url), caches.row()
        await reader.get_or_load("k", row.load, ttl=600)
        deployment.fail_over()
        wait_for(lambda: is_primary(deployment.replicas[0]) and deployment.leader() is not deployment.primary)
        row.value = "new"
        await caches(deployment.url).invalidate("k")
        assert await reader.get_or_load("k", row.load, ttl=600) == "new"


async def test_a_local_hit_asks_no_server_and_gives_each_caller_its_own_copy(world, caches, proxy):
    cache, row = caches(proxy.url, local_size=10), caches.row({"tags": []})
    await world.until(lambda: held_locally(cache, "k", row))
    sent = len(proxy.requests)
    (await cache.get_or_load("k", row.load, ttl=60))["tags"].append("changed")
    assert await cache.get_or_load("k", row.load, ttl=60) == {"tags": []}
    assert len(proxy.requests) == sent


@pytest.mark.parametrize("event", ["invalidate", "disconnect"])
async def test_the_local_tier_is_emptied(world, caches, db, event):
    cache, row = caches(local_size=10), caches.row()
    await world.until(lambda: held_locally(cache, "k", row))
    await caches().invalidate("k") if event == "invalidate" else db.client_kill_filter(_type="pubsub")
    await world.until(lambda: not real(cache)._guard()[0].local.get("k"), 1)


async def test_a_reply_that_an_invalidation_overtook_is_not_kept_locally(world, caches, proxy, db):
    cache, row = caches(proxy.url, local_size=10), caches.row()
    await world.until(lambda: held_locally(cache, "warm", row))
    await caches().get_or_load("k", row.load, ttl=60)
    local = real(cache)._guard()[0].local
    db.config_resetstat()
    proxy.hold("replies")
    read, generation = world.spawn(cache.get_or_load("k", row.load, ttl=60)), local.generation
    await world.until(lambda: "cmdstat_pttl" in db.info("commandstats"))
    await caches().invalidate("k")
    await world.until(lambda: local.generation > generation)
    proxy.resume()
    assert await read == "old" and not local.get("k")


async def test_the_local_tier_is_unused_without_pubsub(caches, db):
    db.execute_command("ACL", "SETUSER", "default", "-subscribe")
    cache, row = caches(local_size=10), caches.row()
    for _ in range(2):  # a fill and a hit
        assert await cache.get_or_load("k", row.load, ttl=60) == "old"
    row.value = "new"
    await caches().invalidate("k")
    assert await cache.get_or_load("k", row.load, ttl=60) == "new"


async def test_a_cache_needs_no_push_to_see_its_own_invalidation(world, caches, proxy):
    cache, row = caches(proxy.url, local_size=10), caches.row()
    await world.until(lambda: held_locally(cache, "k", row))
    proxy.hold("pushes")
    row.value = "new"
    # Redis has yet to load the invalidation's script, so the read can overtake it.
    await world.gather([cache.invalidate("k"), cache.get_or_load("k", row.load, ttl=60)])
    assert await cache.get_or_load("k", row.load, ttl=60) == "new"


@pytest.mark.parametrize(("age", "kept"), [(50, b"entry"), (60, None)])
def test_the_local_tier_keeps_nothing_longer_than_a_minute(age, kept):
    local = LocalTier(1)
    local.put("k", b"entry", (), now() - age, 600, local.generation)
    assert local.get("k") == kept


async def test_the_local_tier_is_bounded_and_expires(world, caches):
    cache, row = caches(local_size=3), caches.row()
    for key in "abcde":
        await world.until(lambda key=key: held_locally(cache, key, row))
    assert [key for key in "abcde" if real(cache)._guard()[0].local.get(key)] == ["c", "d", "e"]
    await cache.get_or_load("brief", row.load, ttl=0.05)
    await world.sleep(0.06)
    assert await cache.get_or_load("brief", caches.row("new").load, ttl=1) == "new"


async def test_with_redis_down_loads_are_coalesced_and_capped(world, caches, server):
    cache, rows = caches(max_loads=2), {key: caches.row(key, held=True) for key in "abcde"}
    await cache.invalidate("warm")
    server.kill()
    jobs = [world.spawn(cache.get_or_load(key, row.load, ttl=60)) for key, row in [*rows.items()] * 10]
    flights = real(cache)._guard()[0].flights._flights
    await world.until(lambda: sum(len(flight.followers) for flight in list(flights.values())) == 45)
    await world.until(lambda: sum(row.loads for row in rows.values()) >= 2)
    assert sum(row.loads for row in rows.values()) == 2
    assert await cache.get_or_load("f", rows["a"].load, ttl=60, fallback="sorry") == "sorry"
    for row in rows.values():
        row.held = False
    assert [await job for job in jobs] == list("abcde") * 10
    server.start()
    await world.until(lambda: is_cached(cache, rows["a"]))


async def is_cached(cache, row):
    before = row.loads
    await cache.get_or_load("a", row.load, ttl=60)
    return row.loads == before


async def test_a_silent_redis_holds_up_one_read_and_not_the_next(caches, proxy):
    cache, row = caches(proxy.url), caches.row()
    await cache.invalidate("warm")
    proxy.hold()
    assert await cache.get_or_load("k", row.load, ttl=60) == "old"
    sent = sum(b"value:" in request for request in proxy.requests)
    assert await cache.get_or_load("k", row.load, ttl=60) == "old"
    assert sum(b"value:" in request for request in proxy.requests) == sent


async def test_a_wrong_password_is_raised_and_not_hidden(caches, db):
    db.config_set("requirepass", "x")
    with pytest.raises(LockUnavailable, match=r"(?i)auth"):
        await caches().get_or_load("k", caches.row().load, ttl=60)


async def test_with_redis_down_a_load_inside_a_load_needs_no_second_permit(caches, server):
    cache = caches(max_loads=1)
    server.kill()

    async def page():
        return [await cache.get_or_load("user", caches.row().load, ttl=60, timeout=5)]

    assert await cache.get_or_load("page", caches.function(page), ttl=60) == ["old"]


async def test_loads_under_way_return_when_the_client_is_closed(world, caches, cache):
    row = caches.row(held=True)
    jobs = [world.spawn(cache.get_or_load(key, row.load, ttl=60)) for key in "abc"]
    await world.until(lambda: row.loads == 3)
    await world.adapt(real(cache)._client).aclose()
    row.held = False
    await world.until(lambda: all(job.done() for job in jobs))
    assert [await job for job in jobs] == ["old"] * 3


async def test_with_redis_down_late_callers_share_the_next_load(world, caches, cache, server):
    server.kill()
    first, second = caches.row("old", held=True), caches.row("new", held=True)
    early = world.spawn(cache.get_or_load("k", first.load, ttl=60))
    await world.until(lambda: first.loads)
    late = [world.spawn(cache.get_or_load("k", second.load, ttl=60)) for _ in range(10)]
    flights = real(cache)._guard()[0].flights._flights
    for row, followers in ((first, 10), (second, 9)):
        await world.until(lambda n=followers: len(getattr(flights.get("k"), "followers", ())) == n)
        row.held = False
    assert [await job for job in (early, *late)] == ["old", *["new"] * 10] and second.loads == 1
