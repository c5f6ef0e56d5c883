import gc
import inspect
import logging
from functools import partial

import pytest

from redislock.drivers.base import IS_FREE_THREADED
from redislock.testing import Server

from .support.children import Child
from .support.deployments import Replicated, await_replicas, connect
from .support.proxy import Proxy
from .support.world import TrioWorld, World


def pytest_addoption(parser):
    parser.addoption("--trio", action="store_true", help="run only the async world's tests, and on trio")


def pytest_collection_modifyitems(config, items):
    on_trio = config.getoption("--trio")

    def is_wanted(item):
        if any(mark.args[0] == "world" for mark in item.iter_markers("parametrize")):  # it names its worlds
            return not on_trio or is_on_trio(item)
        return (world_of(item) == "trio") == on_trio

    items[:] = filter(is_wanted, items)
    for item in filter(is_on_trio, items):
        for mark in item.iter_markers("not_on_trio"):
            item.add_marker(pytest.mark.skip(*mark.args))
        if inspect.iscoroutinefunction(item.obj):
            item.runtest = partial(run_on_trio, item)  # in place of pytest-asyncio's


def world_of(item):
    return item.callspec.params.get("world") if hasattr(item, "callspec") else None


def is_on_trio(item):
    return world_of(item) == "trio" or (world_of(item) == "async" and item.config.getoption("--trio"))


def run_on_trio(item):
    arguments = {name: item.funcargs[name] for name in inspect.signature(item.obj).parameters}
    item.funcargs["world"].run(partial(item.obj, **arguments))


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """A pass over all that pytest keeps can stop every thread for longer than a test's short lease."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_default_server(monkeypatch):
    monkeypatch.delenv("REDISLOCK_URL", raising=False)
    monkeypatch.delenv("REDISLOCK_PREFIX", raising=False)
    monkeypatch.delenv("REDIS_URL", raising=False)
    monkeypatch.setattr("redislock.api.default.chosen", None)
    monkeypatch.setattr("redislock.api.toplevel._clients", {})


@pytest.fixture(autouse=True)
def no_background_errors(caplog):
    """The library logs at ERROR only for a bug of its own, or a user's callback that raised."""
    yield
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not [each for each in errors if each.name in ("redislock", "asyncio") and not is_stray(each)]


def is_stray(record):
    """Free-threaded Python may log this of a stream that redis-py gave up, in whichever test collects it."""
    return (
        IS_FREE_THREADED
        and record.getMessage().startswith("Future exception was never retrieved")
        and isinstance(record.exc_info[1], BrokenPipeError | ConnectionResetError)
    )


@pytest.fixture
def server():
    """A real server for this test alone. The argument makes sure that it is never fakeredis."""
    with Server("--appendonly", "no") as server:
        yield server


@pytest.fixture
def db(server):
    with connect(server) as connection:
        yield connection


@pytest.fixture(params=["sync", "async", "trio"])
async def world(request, server):
    world = TrioWorld(server) if is_on_trio(request.node) else World(request.param == "async", server)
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
