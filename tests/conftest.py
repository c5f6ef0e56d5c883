import logging

import pytest

from redislock.testing import Server

from .support.children import Child
from .support.deployments import Replicated, await_replicas, connect
from .support.proxy import Proxy
from .support.world import World


@pytest.fixture(autouse=True)
def no_default_server(monkeypatch):
    monkeypatch.delenv("REDISLOCK_URL", raising=False)
    monkeypatch.delenv("REDIS_URL", raising=False)


@pytest.fixture(autouse=True)
def no_background_errors(caplog):
    """The library logs at ERROR only for a bug of its own, or a user's callback that raised."""
    yield
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not [record for record in errors if record.name in ("redislock", "asyncio")]


@pytest.fixture
def server():
    """A real server for this test alone. The argument makes sure that it is never fakeredis."""
    with Server("--appendonly", "no") as server:
        yield server


@pytest.fixture
def db(server):
    with connect(server) as connection:
        yield connection


@pytest.fixture(params=["sync", "async"])
async def world(request, server):
    world = World(request.param == "async", server)
    yield world
    await world.close()


@pytest.fixture
def client(world):
    return world.client()


@pytest.fixture
def other(world):
    """A second client, as another process would have."""
    return world.client()


@pytest.fixture
def proxy(server):
    proxy = Proxy(server.port)
    yield proxy
    proxy.close()


@pytest.fixture
def pair():
    """A primary, and a replica that follows it through a proxy."""
    with Replicated(0) as pair:
        pair.link = Proxy(pair.primary.port)
        pair.callback(pair.link.close)
        pair.replica = pair.start("--replicaof", "127.0.0.1", pair.link.port)
        await_replicas(pair.primary, 1)
        yield pair


@pytest.fixture
def child(world):
    started = []

    def start(body, url=None):
        started.append(Child(world, body, url or world.server.url))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
