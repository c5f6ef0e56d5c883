"""Connecting may take as long as the caller allows."""

import contextlib
import time

import pytest

from redislock import LockUnavailable

from ..support.proxy import Proxy
from .network import (
    Credentials,
    ProxiedNodes,
    TlsServer,
    add_user,
    command,
    own_client,
    stays_held,
    with_login,
)


@pytest.fixture(autouse=True)
def user(server):
    add_user(server)


@pytest.mark.parametrize("timeout", [20, None])
async def test_the_first_acquire_over_tls_half_a_second_away(world, tmp_path, timeout):
    with TlsServer(tmp_path) as server, contextlib.closing(Proxy(server.tls_port)) as proxy:
        proxy.round_trip = 0.5
        assert (await world.client(server.url_through(proxy)).lock("a").acquire(timeout)).held


async def test_the_first_acquire_on_a_distant_quorum(world):
    with ProxiedNodes() as nodes:
        for server, proxy in zip(nodes.servers, nodes.proxies, strict=True):
            add_user(server)
            proxy.round_trip = 0.5
        client = world.quorum([with_login(f"{url}/1") for url in nodes.urls])
        assert (await client.lock("a").acquire(20)).held


def test_run_from_far_away(proxy):
    proxy.round_trip = 0.8
    with command(with_login(f"{proxy.url}/1"), "run", "--wait", 20, "a", "--", "echo", "ran") as process:
        assert process.line() == "ran"
        proxy.round_trip = 0
        assert process.finish().status == 0


async def test_slow_credentials(world, server):
    own = own_client(world, server.port, credential_provider=Credentials(2))
    assert (await world.client(own).lock("a").acquire(10)).held


async def test_slow_credentials_with_a_short_ttl(world, server, db):
    client = world.client(own_client(world, server.port, credential_provider=Credentials(0.5)), ttl=1)
    for _ in ("connects", "reconnects"):
        async with client.lock("a", timeout=10) as lease:
            assert lease.held
        assert db.client_kill_filter(user="app")


async def test_the_users_connect_timeout_allows_for_slow_credentials(world, server):
    own = own_client(world, server.port, credential_provider=Credentials(2.2), socket_connect_timeout=10)
    assert (await world.client(own).lock("a").acquire()).held


async def test_a_lease_outlives_a_reconnection_with_slow_credentials(world, server, db):
    credentials = Credentials()
    client = world.client(own_client(world, server.port, credential_provider=credentials), ttl=3)
    lease = await client.lock("a").acquire()
    credentials.seconds = 1.2
    assert db.client_kill_filter(user="app")
    assert (await client.lock("b").acquire(10)).held
    assert await stays_held(world, 2, lease)


async def test_a_timeout_outlasts_a_server_that_is_silent_at_first(world, proxy):
    proxy.hold()
    attempt = world.spawn(world.client(proxy.url).lock("a").acquire(20))
    await world.sleep(2.2)
    proxy.resume()
    assert (await attempt).held


async def test_connecting_ends_at_the_timeout(world, proxy):
    proxy.hold()
    began = time.monotonic()
    with pytest.raises(LockUnavailable):
        await world.client(proxy.url).lock("a").acquire(2.2)
    assert 2.1 < time.monotonic() - began < 4.5
