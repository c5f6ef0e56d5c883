"""Redlock."""

import os
import signal
import subprocess
import sys
import time

import pytest

from redislock import LockError, LockLost, LockTimeout, LockUnavailable
from redislock.locks.scripts import RELEASE

from ..support.deployments import Independent, connect, leftovers
from ..support.proxy import Proxy
from ..support.world import session_of


@pytest.fixture
def nodes():
    with Independent(5) as nodes:
        yield nodes


def copies(nodes):
    return sum(len(leftovers(connect(server))) for server in nodes.servers)


async def test_one_holder_renewed_inspected_and_released(world, nodes):
    client, other = world.quorum(nodes.urls), world.quorum(nodes.urls)
    async with client.lock("a", ttl=0.6, label="job") as lease:
        assert lease.remaining < 0.55
        await world.sleep(1.3)
        with pytest.raises(LockTimeout, match="job"):
            await world.spawn(other.lock("a", timeout=0.1).acquire())
        (holder,) = (await other.inspect("a")).holders
        assert (holder.token, holder.fence) == (lease.token, None)
        assert [info.name async for info in other.list()] == ["a"]
    await world.until(lambda: not copies(nodes))
    assert await other.inspect("a") is None


async def test_contenders_lose_no_update_with_two_nodes_down(world, nodes):
    total = 0

    async def work(client):
        nonlocal total
        for _ in range(15):
            async with client.lock("a"):
                seen = total
                await world.sleep(0.001)
                total = seen + 1

    for server in nodes.servers[:2]:
        server.kill()
    await world.gather([work(world.quorum(nodes.urls)) for _ in range(4)])
    assert total == 60


async def test_a_failed_vote_is_rolled_back_everywhere(world, nodes):
    for server in nodes.servers[:3]:
        connect(server).set("lock:a", "theirs")
    assert await world.quorum(nodes.urls).lock("a").try_acquire() is None
    await world.until(lambda: copies(nodes) == 3, 1)


async def test_a_silent_node_costs_no_time_and_its_late_grants_are_removed(world, nodes):
    proxy = Proxy(nodes.servers[0].port)
    nodes.callback(proxy.close)
    client = world.quorum([proxy.url, *nodes.urls[1:]])
    async with client.lock("warm"):
        await world.until(lambda: copies(nodes) == 5)
    proxy.hold()
    end, slowest, silent = time.monotonic() + 2, 0, session_of(client).servers.nodes.members[0]
    while (start := time.monotonic()) < end + (4 if silent.owed > 8 else 0):  # its first batch must time out
        async with client.lock(f"a{start}"):
            pass
        slowest = max(slowest, time.monotonic() - start)
    assert slowest < 0.8 and silent.owed <= 8
    proxy.resume()
    await world.until(lambda: not copies(nodes))


async def test_a_grant_that_is_sent_again_after_its_release_is_removed(world, nodes):
    client, slow = world.quorum(nodes.urls), nodes.servers[0]
    async with client.lock("warm"):
        await world.until(lambda: copies(nodes) == 5)
    await world.until(lambda: not copies(nodes))
    connect(slow).script_flush()
    connect(slow).script_load(RELEASE.source)
    connect(slow).config_resetstat()
    os.kill(slow.pid, signal.SIGSTOP)
    async with client.lock("a"):
        pass
    os.kill(slow.pid, signal.SIGCONT)
    await world.until(lambda: "cmdstat_set" in connect(slow).info("commandstats"))
    await world.until(lambda: not copies(nodes), 1)


async def test_with_most_nodes_down_it_is_unavailable_and_unknown(world, nodes):
    client = world.quorum(nodes.urls)
    lease = await client.lock("held", ttl=1).acquire()
    for server in nodes.servers[:3]:
        server.kill()
    with pytest.raises(LockUnavailable, match="3 of 5"):
        await client.lock("a", timeout=0.2).acquire()
    with pytest.raises(LockUnavailable, match="unknown"):
        await client.inspect("free")
    await world.until(lambda: lease.lost, 2)
    assert not any(connect(server).exists("lock:a") for server in nodes.servers[3:])


async def test_force_release_tells_the_holder_and_a_minority_does_not(world, nodes):
    client = world.quorum(nodes.urls)
    lease = await client.lock("a").acquire()
    await world.until(lambda: all(connect(server).pubsub_channels() for server in nodes.servers))
    await world.client(nodes.urls[0]).force_release("a")
    await lease.extend(60)
    assert await world.quorum(nodes.urls).force_release("a")
    await world.until(lambda: lease.lost and not copies(nodes), 1)
    with pytest.raises(LockLost):
        await lease.release()


async def test_duplicate_nodes_are_refused(world, nodes):
    with pytest.raises(ValueError, match="twice"):
        world.quorum([*nodes.urls, f"{nodes.urls[0]}/1"])
    with pytest.raises(ValueError, match="nodes"):
        world.quorum(nodes.urls[:2])
    alias = Proxy(nodes.servers[0].port)
    nodes.callback(alias.close)
    os.kill(nodes.servers[1].pid, signal.SIGSTOP)
    with pytest.raises(LockUnavailable, match="same server"):
        await world.quorum([alias.url, *nodes.urls[:2]]).lock("a").acquire()


async def test_what_is_unsafe_on_a_quorum_raises(world, nodes):
    client = world.quorum(nodes.urls)
    async with client.lock("a") as lease:
        for unsafe in (
            lambda: lease.fence,
            lambda: lease.fences,
            lambda: lease.call("PING"),
            lease.detach,
            lambda: client.lock("b", shared=True),
            lambda: client.semaphore("b", 2),
            lambda: client.lock_all(["b"]),
        ):
            with pytest.raises(LockError, match="quorum cannot"):
                await unsafe()


@pytest.mark.parametrize("kind", ["QuorumClient", "AsyncQuorumClient"])
@pytest.mark.parametrize("acknowledged", [False, True])
def test_the_warning_shows_under_default_filters(tmp_path, kind, acknowledged):
    urls = [f"unix://{tmp_path}/{n}" for n in range(3)]
    (tmp_path / "app.py").write_text(
        f"import redislock\nredislock.{kind}({urls}, acknowledge_risks={acknowledged})"
    )
    run = subprocess.run(
        [sys.executable, "-c", "import app"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert ("app.py:2: DeprecationWarning: Redlock is deprecated" in run.stderr) != acknowledged


async def test_a_release_that_a_node_missed_reaches_it_when_it_is_back(world, nodes):
    proxy = Proxy(nodes.servers[0].port)
    nodes.callback(proxy.close)
    client = world.quorum([proxy.url, *nodes.urls[1:]])
    async with client.lock("a"):
        await world.until(lambda: copies(nodes) == 5)
        proxy.go_down()
    await world.until(lambda: copies(nodes) == 1 and not session_of(client).cleanup.is_busy)
    proxy.resume()
    await world.until(lambda: not copies(nodes), 3)
