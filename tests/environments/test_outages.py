"""Restarts and ailing replicas that last for longer than a lease or a grace."""

import itertools
import threading
import time

import pytest

from redislock.testing import Server

from ..support.deployments import Cluster, Replicated, Sentinel, await_replicas, connect, wait_for
from ..transport.network import Table, stays_held
from ..transport.upsets import (
    GRACE,
    SLACK,
    SNAPSHOTS,
    Distant,
    crash,
    frozen,
    hold_every_kind,
    is_stored,
    rivals,
    slow_to_load,
    timed,
    try_all,
)

TTL = 8  # the shortest that is promised to outlast a replica's trouble


async def test_leases_outlast_a_server_that_is_down_for_seconds(world, server, client, other):
    leases = await hold_every_kind(client)
    await crash(world, server, down=4)
    assert await try_all(world, rivals(other)) == [None] * 4
    assert all([lease.held and await is_stored(other, lease) for lease in leases])


async def test_the_grace_begins_when_a_slow_snapshot_has_loaded(world):
    with Server(*SNAPSHOTS) as server:
        db = connect(server)
        server.arguments += map(str, slow_to_load(db, 4))
        db.save()
        leases = await hold_every_kind(world.client(server.url))
        server.kill()
        starting = threading.Thread(target=server.start)  # the holder goes on trying meanwhile
        starting.start()
        await world.until(lambda: not starting.is_alive(), 20)
        other = world.client(server.url)
        (free, *taken), took = await timed(try_all(world, [other.lock("free"), *rivals(other)]))
        assert free and taken == [None] * 4 and took > GRACE / 2
        assert all([lease.held and await is_stored(other, lease) for lease in leases])


async def test_a_grace_of_one_ttl_covers_a_holder_that_is_cut_off(world, server, proxy):
    lease = await world.client(proxy.url, ttl=5).lock("a").acquire()
    proxy.go_down()
    await crash(world, server)
    successor = await world.client(restart_grace=5).lock("a").acquire()
    assert lease.lost and successor.fence > lease.fence


async def test_leases_outlast_their_ttl_with_a_distant_replica(world):
    with Distant() as pair:
        leases = await hold_every_kind(world.client(pair.url), ttl=4, timeout=5)
        assert await stays_held(world, 5, *leases)


async def test_leases_outlast_their_ttl_while_a_replica_loads(world):
    with Replicated(0) as deployment:
        primary = deployment.primary
        leases = await hold_every_kind(world.client(primary.url), ttl=4)
        replica = deployment.start(
            *slow_to_load(connect(primary), 60), "--replicaof", "127.0.0.1", primary.port
        )
        assert await stays_held(world, 6, *leases) and connect(replica).info()["loading"]


class Traffic:
    """Holds every kind of lock, takes another again and again, and has two processes read new keys."""

    def __init__(self, world, url):
        self.world, self.client = world, world.client(url)
        self.tables = [Table(world, self.client), Table(world, world.client(url))]
        self.grants, self.keys, self.is_over = [time.monotonic()], 0, False

    async def __aenter__(self):
        self.leases = await hold_every_kind(self.client, "{a}", ttl=TTL)
        self._jobs = [self.world.spawn(self._lock()), self.world.spawn(self._read())]
        await self.world.until(lambda: self.keys and len(self.grants) > 1)
        return self

    async def __aexit__(self, kind, *_):
        self.is_over = True
        for job in self._jobs:
            await job

    async def _lock(self):
        while not self.is_over:
            async with self.client.lock("{a}", timeout=TTL):
                self.grants.append(time.monotonic())
            await self.world.sleep(0.05)

    async def _read(self):
        while not self.is_over:
            for table in self.tables * 2:
                await table.read(f"key:{self.keys}")
            self.keys += 1
            await self.world.sleep(0.05)

    @property
    def longest_pause(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.grants))

    @property
    def extra_loads(self):
        return sum(table.loads for table in self.tables) - self.keys


@pytest.fixture(params=["sentinel", "cluster"])
def watched(request):
    """A deployment that can vouch for its primary, and the replica of the primary that has `{a}`."""
    with Sentinel() if request.param == "sentinel" else Cluster(replicas=1) as deployment:
        primary = deployment.primary if request.param == "sentinel" else deployment.owner("{a}")
        port = connect(primary).info()["slave0"]["port"]
        deployment.replica = next(server for server in deployment.servers if server.port == port)
        yield deployment


async def test_a_frozen_replica_costs_a_short_pause_and_nothing_else(world, watched):
    async with Traffic(world, watched.url) as traffic:
        with frozen(watched.replica):
            assert await stays_held(world, TTL + 1, *traffic.leases)
            assert await world.client(watched.url).lock("{a}new").acquire(timeout=5)
    assert traffic.longest_pause < 5 and traffic.extra_loads == 0


async def test_a_replica_that_restarts_costs_a_short_pause_and_nothing_else(world, watched):
    async with Traffic(world, watched.url) as traffic:
        await crash(world, watched.replica, down=2)
        assert await stays_held(world, TTL - 1, *traffic.leases)
    assert traffic.longest_pause < 5 and traffic.extra_loads == 0


async def test_on_a_plain_url_a_replica_that_has_left_costs_one_pause(world):
    with Replicated(2) as deployment:
        async with Traffic(world, deployment.url) as traffic:
            deployment.replicas[0].kill()
            assert await stays_held(world, TTL + 1, *traffic.leases)
        assert 2 < traffic.longest_pause < 2.5 + SLACK


def primary_named_by(sentinel):
    return int(sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1])


async def test_a_client_follows_a_promotion_while_another_replica_resyncs(world):
    with Sentinel(replicas=2) as deployment:
        primary, (heir, laggard) = deployment.primary, deployment.replicas
        db, sentinels = connect(heir), [connect(each) for each in deployment.sentinels]
        for sentinel in sentinels:
            sentinel.execute_command("SENTINEL", "SET", "main", "failover-timeout", 180_000)
        db.config_set("repl-diskless-sync", "yes")
        db.config_set("repl-diskless-sync-delay", 100)  # as a large data set would take
        client = await world.listening(deployment.url)
        leases = await hold_every_kind(client)
        with frozen(laggard):  # it misses more than the heir's backlog holds
            connect(primary).client_kill_filter(_type="replica")
            await_replicas(primary, 1)
            for _ in range(40):
                connect(primary).set("filler", bytes(100_000))
            await_replicas(primary, 1)
            primary.kill()
        await world.until(lambda: heir.port in map(primary_named_by, sentinels), 30)
        attempts = [
            each.lock(f"{id(each)}").acquire(timeout=10) for each in (client, world.client(deployment.url))
        ]
        _, took = await timed(world.gather(attempts))
        assert took < 2 + SLACK
        for lease in leases:
            await lease.extend(60)
        wait_for(lambda: db.info().get("slave0", {}).get("state") == "wait_bgsave", 10)
