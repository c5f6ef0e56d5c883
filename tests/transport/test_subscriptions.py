"""A channel is added and dropped on the open subscriber connection, so no push to a waiter is missed."""

import gc

from redislock.cache import AsyncCache, Cache

from ..cache.conftest import Caches
from ..support.world import real, session_of


def subscribers(db):
    """How many channels each connection has, by its id."""
    return {each["id"]: int(each["sub"]) for each in db.client_list("pubsub")}


async def test_caches_come_and_go_without_a_reconnect(world, db):
    client, other, row = await world.listening(), await world.listening(), Caches(world).row()
    lease = await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 1)
    before = subscribers(db)

    def cache_of(client, **settings):
        return world.adapt((AsyncCache if world.is_async else Cache)(real(client), **settings))

    async def is_a_local_hit():
        reads = db.info()["keyspace_hits"]
        await cache.get_or_load("k", row.load, ttl=60)
        return db.info()["keyspace_hits"] == reads

    async def is_current():
        return await cache.get_or_load("k", row.load, ttl=60) == row.value

    for value in ("new", "newer"):  # the second time, it is a channel that has been dropped
        cache = cache_of(client, local_size=10)
        await cache.get_or_load("k", row.load, ttl=60)
        await world.until(is_a_local_hit, 2)
        assert subscribers(db).keys() == before.keys() and sorted(subscribers(db).values()) == [1, 2]
        row.value = value
        await cache_of(other).invalidate("k")
        await world.until(is_current, 2)
        cache = None
        gc.collect()
        await world.until(lambda: subscribers(db) == before, 3)

    await lease.release()
    await world.until(waiter.done, 2)


async def test_a_ping_that_is_overtaken_by_the_end_of_its_subscription_is_no_error(world, caplog):
    session = session_of(client := await world.listening())
    subscriber = session.servers.transports[0].topology.primary.subscriber
    with session.runtime.mutex:
        subscriber.send(b"SUBSCRIBE", b"news")  # which spawns the ping
        subscriber.restart()
    await world.until(lambda: not session.runtime.ready)
    assert await client.lock("a").try_acquire() and not caplog.records
