"""A grant counts only once the replicas have it. Sentinel too."""

import os
import signal
import time

import pytest

from redislock import LockUnavailable

from ..support.deployments import Replicated, Sentinel, await_replicas, connect, leftovers, wait_for
from ..support.proxy import Proxy


async def once_replicated(world, pair, operation):
    """Runs an operation that must not return while the link to the replica is held, and then frees that."""
    job, db = world.spawn(operation), connect(pair.primary)
    await world.until(lambda: job.done() or db.info("clients")["blocked_clients"])
    assert not job.done()
    pair.link.resume()
    return await job


async def test_a_lone_server_is_never_asked_to_wait(world, client, db):
    async with client.lock("a") as lease:
        await lease.extend(60)
    assert "cmdstat_wait" not in db.info("commandstats")


@pytest.mark.parametrize("rights", ["+@all", "-info"])
@pytest.mark.parametrize("fresh", [False, True])
async def test_a_grant_that_no_replica_has_is_never_returned(world, pair, fresh, rights):
    db = connect(pair.primary)
    db.execute_command("ACL", "SETUSER", "default", rights)
    client = world.client(pair.url) if fresh and rights == "+@all" else await world.listening(pair.url)
    pair.link.hold()
    attempt = world.spawn(client.lock("a", timeout=1).acquire())
    await world.until(lambda: db.exists("lock:a"))
    await world.sleep(0.4)
    pair.primary.kill()
    with pytest.raises(LockUnavailable):
        await attempt


async def test_a_handover_and_a_renewal_wait_for_the_replica_and_a_release_does_not(world, pair):
    client, other = await world.listening(pair.url), await world.listening(pair.url)
    short, lease = await other.lock("short", ttl=1).acquire(), await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a").acquire())
    await world.queued(other, "a", 1)
    pair.link.hold()
    await world.until(lambda: connect(pair.primary).info("clients")["blocked_clients"])
    await lease.release()
    await world.until(lambda: short.lost, 2)
    assert not waiter.done()
    pair.link.resume()
    assert b"%d" % (await waiter).fence in connect(pair.replica).get("lock:a")


async def test_a_new_clients_first_try_finds_the_replica_and_waits_for_it(world, pair):
    await world.listening(pair.url)  # which loads the script, so the first request is already a grant
    lease = await world.client(pair.url).lock("a").try_acquire()
    assert lease.token.encode() in connect(pair.replica).get("lock:a")


async def test_an_adoption_waits_for_the_replica(world, pair):
    client = await world.listening(pair.url)
    ticket = await (await client.lock("a").acquire()).detach()
    pair.link.hold()
    lease = await once_replicated(world, pair, client.adopt(ticket))
    assert lease.token.encode() in connect(pair.replica).get("lock:a")


async def test_an_extension_that_only_the_primary_already_has_waits_for_the_replica(world, pair):
    lease = await (await world.listening(pair.url)).lock("a").acquire()
    await lease.extend(30)  # which loads its script: before Redis 7, that is a write too
    pair.link.hold()
    connect(pair.primary).expire("lock:a", 100)  # as a request whose connection was lost would have
    await once_replicated(world, pair, lease.extend(60))
    assert connect(pair.replica).ttl("lock:a") > 60


async def test_wait_fails_three_times_and_then_the_replica_recovers(world, pair):
    client = await world.listening(pair.url)
    pair.link.hold()
    for _ in range(3):
        with pytest.raises(LockUnavailable, match="0 of 1 replicas"):
            await client.lock("a").try_acquire()
        assert leftovers(connect(pair.primary)) == []
    pair.link.resume()
    assert await client.lock("a", timeout=2).acquire()


async def test_a_plain_url_has_nobody_to_vouch_for_it_so_every_replica_must_answer(world):
    with Replicated(2) as trio:
        client = await world.listening(trio.url)
        os.kill(trio.replicas[0].pid, signal.SIGSTOP)
        with pytest.raises(LockUnavailable, match="1 of 2 replicas"):
            await client.lock("a").try_acquire()
        assert await world.client(trio.url, replicas=1).lock("b").try_acquire()
        assert await world.client(trio.url, replicas=0).lock("c").try_acquire()
        os.kill(trio.replicas[0].pid, signal.SIGCONT)
        assert await client.lock("a").acquire(5)


async def test_the_only_replica_is_shut_down_for_good(world, pair):
    auto, strict = await world.listening(pair.url), await world.listening(pair.url, replicas=1)
    held = await auto.lock("held", ttl=6).acquire()
    start = time.monotonic()
    pair.replica.kill()
    await auto.lock("a", timeout=5).acquire()
    assert time.monotonic() - start > 2.5  # the time that a failover needs to become known
    with pytest.raises(LockUnavailable, match="replicas"):
        await strict.lock("b", timeout=0.5).acquire()
    await held.extend(6)


async def test_a_replica_that_joins_later_is_noticed(world):
    with Replicated(0) as deployment:
        client = await world.listening(deployment.url)
        replica = deployment.start("--replicaof", "127.0.0.1", deployment.primary.port)
        await_replicas(deployment.primary, 1)
        await world.sleep(1)
        os.kill(replica.pid, signal.SIGSTOP)
        with pytest.raises(LockUnavailable):
            await client.lock("a").try_acquire()


async def test_without_wait(world, pair, caplog):
    connect(pair.primary).execute_command("ACL", "SETUSER", "default", "-wait")
    client = world.client(pair.url)
    for name in "abc":
        await client.lock(name).acquire()
    assert caplog.text.count("refuses WAIT") == 1
    with pytest.raises(LockUnavailable, match="replicas=1 needs WAIT"):
        await world.client(pair.url, replicas=1).lock("d").acquire()


async def test_an_address_that_moves_to_the_promoted_replica(world, pair):
    address = Proxy(pair.primary.port)
    pair.callback(address.close)
    client = await world.listening(address.url)
    connect(pair.replica).replicaof("NO", "ONE")
    address.upstream = pair.replica.port  # as DNS would: open connections stay with the old primary
    lease = await client.lock("a", timeout=10).acquire()
    assert lease.token.encode() in connect(pair.replica).get("lock:a")


def is_primary(server):
    return connect(server).info()["role"] == "master"


def own_sentinel_client(world, deployment):
    return world.redis.Sentinel([("127.0.0.1", each.port) for each in deployment.sentinels]).master_for(
        "main"
    )


@pytest.mark.parametrize("replicas", [1, 2])
async def test_no_grant_on_the_old_primary_after_a_manual_failover(world, replicas):
    with Sentinel(replicas) as deployment:
        connected = await world.listening(own_sentinel_client(world, deployment))
        held = await connected.lock("held").acquire()
        deployment.fail_over()
        promoted = wait_for(lambda: next((r for r in deployment.replicas if is_primary(r)), None))
        attempts = [connected.lock("a").acquire(), world.client(deployment.url).lock("b").acquire()]
        for lease in await world.gather(attempts):
            assert lease.token.encode() in connect(promoted).get(f"lock:{lease.name}")
        await held.extend(100)
        assert connect(promoted).ttl("lock:held") > 90


async def test_holders_and_waiters_survive_the_death_of_the_primary(world):
    with Sentinel(sentinels=3) as deployment:
        client, other = await world.listening(deployment.url), await world.listening(deployment.url)
        lease = await client.lock("a").acquire()
        waiter = world.spawn(other.lock("a").acquire())
        await world.queued(client, "a", 1)
        deployment.primary.kill()
        await lease.extend(60)
        assert not waiter.done()
        await lease.release()
        start = time.monotonic()
        assert (await waiter).fence > lease.fence and time.monotonic() - start < 4


async def test_sentinel_mistakes_are_named(world):
    with Sentinel(sentinels=1) as deployment:
        with pytest.raises(LockUnavailable, match=r"'mian'.*No such master"):
            await world.client(deployment.url.replace("main", "mian")).lock("a").acquire()
        with pytest.raises(ValueError, match="master_for"):
            world.client(
                world.redis.Sentinel([("127.0.0.1", deployment.sentinels[0].port)]).slave_for("main")
            )


async def test_a_sentinel_url_with_passwords_a_database_and_a_dead_sentinel(world, server):
    with Sentinel(replicas=0, sentinels=1) as deployment:
        server.kill()
        connect(deployment.sentinels[0]).execute_command("ACL", "SETUSER", "default", ">s/1")
        connect(deployment.primary).execute_command(
            "ACL", "SETUSER", "app", "on", ">p@1", "~*", "&*", "+@all"
        )
        hosts = f"127.0.0.1:{server.port},127.0.0.1:{deployment.sentinels[0].port}"
        await (
            world.client(f"redis+sentinel://app:p%401@{hosts}/main/3?sentinel_password=s%2F1")
            .lock("a")
            .acquire()
        )
        assert connect(deployment.primary, db=3).exists("lock:a")


@pytest.mark.parametrize("listed", ["all", "only the survivor"])
async def test_a_minority_of_sentinels_cannot_confirm_a_primary(world, listed):
    with Sentinel(down_after_ms=30000) as deployment:
        url = (
            deployment.url
            if listed == "all"
            else f"redis+sentinel://127.0.0.1:{deployment.sentinels[0].port}/main"
        )
        client = await world.listening(url)
        for server in (
            *deployment.sentinels[1:],
            *deployment.replicas,
        ):  # as a partition would look from here
            server.kill()
        with pytest.raises(LockUnavailable):
            await client.lock("a", timeout=4).acquire()
        with pytest.raises(LockUnavailable):
            await world.client(url).lock("a").try_acquire()


async def test_sentinels_confirm_a_primary_whose_replica_has_died(world):
    with Sentinel(down_after_ms=30000) as deployment:
        client = await world.listening(deployment.url)
        deployment.replicas[0].kill()
        await client.lock("a", timeout=5).acquire()
        assert await world.client(deployment.url).lock("b").try_acquire()


async def test_a_primary_that_becomes_a_replica_draws_no_storm_of_connections(world, server):
    with Replicated(0) as deployment:
        server.kill()
        client, db = await world.listening(deployment.url), connect(deployment.primary)
        await client.lock("a", ttl=3).acquire()
        db.replicaof("127.0.0.1", server.port)
        await world.sleep(2)
        assert db.info()["total_connections_received"] < 40


@pytest.mark.parametrize("world", ["async"], indirect=True)
async def test_an_undo_does_not_overtake_its_acquire_that_is_queued_behind_a_wait(world, pair):
    client, db = await world.listening(pair.url), connect(pair.primary)
    pair.link.hold()
    ahead = world.spawn(client.lock("ahead").acquire())
    await world.until(lambda: db.exists("lock:ahead"))
    cancelled = world.spawn(client.lock("a").acquire())
    await world.sleep(0)
    cancelled.cancel()
    await world.until(cancelled.done)
    pair.link.resume()
    await (await ahead).release()
    await world.until(lambda: leftovers(db) == [], 2)
