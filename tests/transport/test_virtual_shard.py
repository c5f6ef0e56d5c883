"""One address over several shards, between which pushes go missing."""

import pytest

from ..support.deployments import Independent
from ..support.middleboxes import VirtualShard
from .network import Table

SETTLE = 0.5  # for a client to subscribe, and to come to rely on that
PROMPTLY = 2  # a waiter that relies on a push asks again only after several seconds


@pytest.fixture
def address():
    with Independent(2) as shards, VirtualShard(shards.servers) as address:
        yield address


def one_on_each_shard(address, prefix):
    """Wherever a client's channel is, one of these is elsewhere."""
    return list({address.server_of(f"{prefix}{n}".encode()): str(n) for n in range(20)}.values())


async def test_waiters_enter_promptly_and_in_order(world, address):
    holder, *clients = (world.client(address.url) for _ in range(4))
    entered = {name: [] for name in one_on_each_shard(address, "lock:")}

    async def enter(name, place):
        async with clients[place].lock(name):
            entered[name].append(place)

    leases, waiters = [await holder.lock(name).acquire() for name in entered], []
    for name in entered:
        for place in range(3):
            waiters.append(world.spawn(enter(name, place)))
            await world.queued(holder, name, place + 1)
    await world.sleep(SETTLE)
    for lease in leases:
        await lease.release()
    await world.until(lambda: all(waiter.done() for waiter in waiters), 2 * PROMPTLY)
    assert list(entered.values()) == [[0, 1, 2]] * 2


async def test_a_newcomer_does_not_overtake_a_waiter(world, address):
    holder, client = world.client(address.url), world.client(address.url)
    for name in one_on_each_shard(address, "lock:"):
        lease = await holder.lock(name).acquire()
        waiter = world.spawn(client.lock(name).acquire())
        await world.queued(holder, name, 1)
        await world.sleep(SETTLE)
        await lease.release()
        assert await holder.lock(name).try_acquire() is None
        await world.until(waiter.done, PROMPTLY)
        assert (await waiter).held


class SlowTable(Table):
    async def load(self):
        value = await super().load()
        await self.world.sleep(SETTLE)
        return value


async def test_those_who_wait_for_a_load_get_it_promptly(world, address):
    loader = SlowTable(world, world.client(address.url), "loaded", lease_ttl=30)
    table = Table(world, world.client(address.url), lease_ttl=30)
    for count, key in enumerate(one_on_each_shard(address, "cache:"), 1):
        load = world.spawn(loader.read(key))
        await world.until(lambda count=count: loader.loads == count)
        waiter = world.spawn(table.read(key))
        await load
        await world.until(waiter.done, PROMPTLY)
        assert await waiter == "loaded"


async def test_the_local_tier_does_not_keep_an_invalidated_value(world, address):
    table, keys = (
        Table(world, world.client(address.url), "old", local_size=10),
        one_on_each_shard(address, "cache:"),
    )

    async def all_are(value):
        return [await table.read(key) for key in keys] == [value] * 2

    assert await all_are("old")
    await world.sleep(SETTLE)
    assert await all_are("old")
    table.value = "new"
    for key in keys:
        await Table(world, world.client(address.url)).cache.invalidate(key)
    await world.until(lambda: all_are("new"), 7)  # the bound for a connection that dies silently
