"""What is taken from the user's own client or URL: valkey-py's, a cluster's, or an unknown library's."""

import contextlib
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import valkey
import valkey.asyncio

from ..support.deployments import Cluster, connect
from ..support.middleboxes import TerseSentinel
from ..support.proxy import Proxy
from .network import Table, command


def valkey_of(world):
    return valkey.asyncio if world.is_async else valkey


@pytest.mark.parametrize("source", ["url", "client"])
async def test_valkey(world, server, source):
    url = f"valkey://127.0.0.1:{server.port}/2"
    client = world.client(url if source == "url" else valkey_of(world).Valkey.from_url(url))
    other = world.client(f"{server.url}/2")
    async with other.lock("a"):
        waiter = world.spawn(client.lock("a").acquire())
        await world.queued(other, "a", 1)
    lease = await waiter
    with pytest.raises(redis.ResponseError):
        await lease.call("INCR")
    assert [await Table(world, client, "first").read(), await Table(world, other).read()] == ["first"] * 2


def test_the_command_line_takes_a_valkey_url(server):
    with command(f"valkey://127.0.0.1:{server.port}", "run", "a", "--", "echo", "ran") as process:
        assert (process.finish().status, process.out) == (0, "ran\n"), process.err


def lookalike(world, server):
    """It has all that redis-py's has, but nobody can say what its settings mean."""
    model = world.redis.Redis.from_url(server.url)
    members = {name: getattr(model, name) for name in ("execute_command", "connection_pool")}
    if world.is_async:
        members["__aenter__"] = model.__aenter__
    return type("Quokka", (), {**members, "__module__": "quokka.client"})()


def test_a_client_of_an_unknown_library_is_refused_by_name(world, server):
    with pytest.raises(TypeError, match=r"(?i)quokka"):
        world.client(lookalike(world, server))


def test_a_quorum_refuses_it_too(world, server, proxy):
    with contextlib.closing(Proxy(server.port)) as third, pytest.raises(TypeError, match=r"(?i)quokka"):
        world.quorum([proxy.url, third.url, lookalike(world, server)])


async def test_a_subclass_of_a_known_client_is_not_unknown(world, server):
    class Traced(world.redis.Redis):
        pass

    assert await world.client(Traced.from_url(server.url)).lock("a").try_acquire()


@pytest.fixture
def clusters():
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:  # each waits 2 s to be "ok"
        yield list(threads.map(lambda _: stack.enter_context(Cluster(shards=1)), range(2)))


@pytest.mark.not_on_trio("the test itself uses a redis.asyncio client")
async def test_a_clusters_stable_name_is_kept(world, clusters):
    (old,), (new,) = (cluster.servers for cluster in clusters)
    kinds = [world.redis.RedisCluster, valkey_of(world).ValkeyCluster]
    # Some versions' async clients lack the option.
    kinds = [kind for kind in kinds if "dynamic_startup_nodes" in inspect.signature(kind).parameters]
    with contextlib.closing(Proxy(old.port)) as name:
        owns = [kind(host="127.0.0.1", port=name.port, dynamic_startup_nodes=False) for kind in kinds]
        if world.is_async:
            for own in owns:
                await own.initialize()  # a sync one has read the map already
        clients = [world.client(source) for source in (name.url, *owns)]
        for client in clients:
            await (await client.lock("a").acquire()).release()
        old.kill()
        name.upstream = new.port
        for client in clients:
            async with client.lock("a", timeout=5):
                assert connect(new).exists("lock:a")
        for own in owns:
            await own.aclose() if world.is_async else own.close()


async def test_a_sentinel_that_leaves_out_its_ping_times(world, server):
    with TerseSentinel(server) as sentinel:
        async with world.client(f"redis+sentinel://127.0.0.1:{sentinel.port}/main").lock("a"):
            assert connect(server).exists("lock:a")
