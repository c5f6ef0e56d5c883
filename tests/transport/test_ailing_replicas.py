"""A replica is distant, loading or frozen. tests/environments/test_outages.py has the long cases."""

import pytest

from redislock import LockUnavailable

from ..support.deployments import Replicated, connect
from .network import Table
from .upsets import Distant, every_kind, frozen, is_stored, slow_to_load, try_all


@pytest.mark.parametrize("replicas", ["auto", 1])
async def test_a_distant_replica_has_each_grant_and_invalidation(world, replicas):
    with Distant() as pair:
        client, copy = world.client(pair.url, replicas=replicas), connect(pair.replicas[0])
        lease = await client.lock("a").acquire(timeout=5)
        assert lease.token.encode() in copy.get("lock:a")
        await lease.extend(100)
        assert copy.ttl("lock:a") > 90
        table = Table(world, client)
        assert [await table.read(), await table.read(), table.loads] == ["row", "row", 1]
        await table.cache.invalidate("key")
        assert not copy.keys("*value:*")


async def test_a_replica_that_is_still_loading_does_not_count(world):
    with Replicated(0) as deployment:
        db, client = connect(deployment.primary), await world.listening(deployment.url)
        held = await client.lock("held").acquire()
        replica = connect(
            deployment.start(*slow_to_load(db, 60), "--replicaof", "127.0.0.1", deployment.primary.port)
        )
        await world.until(lambda: replica.info()["loading"] and db.info()["slave0"]["state"] == "online")
        await world.sleep(1.1)  # a client looks at the replicas once a second
        assert all(await try_all(world, [*every_kind(client), world.client(deployment.url).lock("new")]))
        await held.extend(60)
        assert await is_stored(client, held) and replica.info()["loading"]


async def test_on_a_plain_url_one_silent_replica_of_two_blocks_grants(world):
    with Replicated(2) as deployment:
        client = await world.listening(deployment.url)
        with frozen(deployment.replicas[0]), pytest.raises(LockUnavailable, match="replicas"):
            await client.lock("a").try_acquire()
        assert await client.lock("a").acquire(timeout=5)
