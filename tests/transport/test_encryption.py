"""Where TLS was asked for, nothing goes out in clear."""

import contextlib
import socket
import ssl
import threading
import time

import pytest
import valkey
import valkey.asyncio

from redislock import LockError
from redislock.testing import Server

from ..support.deployments import connect, wait_for
from ..support.proxy import Proxy
from .network import PASSWORD, Credentials, TlsServer, own_client

SECRET = PASSWORD.encode()


@pytest.fixture
def server(tmp_path):
    with TlsServer(tmp_path) as server:
        yield server


@pytest.fixture
def tap(server):
    with contextlib.closing(Proxy(server.tls_port)) as tap:
        yield tap


@pytest.fixture
def sentinel(server, tap):
    """It names the tap as the primary. Its own two connections, made first, are in clear."""
    tap.upstream = server.port
    with Server("--sentinel") as sentinel:
        connect(sentinel).execute_command("SENTINEL", "MONITOR", "main", "127.0.0.1", tap.port, 1)
        wait_for(lambda: len(tap.connections) == 2 and connect(sentinel).sentinel_master("main")["runid"])
        tap.upstream = server.tls_port
        yield sentinel


async def assert_works_unseen(client, tap):
    try:
        assert (await client.lock("a").acquire(3)).held
    finally:
        assert not tap.has_seen(SECRET)


@pytest.mark.parametrize("name", ["redis", "valkey"])
async def test_a_sentinel_client_with_ssl(world, server, tap, sentinel, monkeypatch, name):
    monkeypatch.setenv("SSL_CERT_FILE", server.authority)  # so that only `ssl=True` speaks of TLS
    library = world.redis if name == "redis" else valkey.asyncio if world.is_async else valkey
    own = library.Sentinel([("127.0.0.1", sentinel.port)]).master_for(
        "main", ssl=True, username="app", password=PASSWORD
    )
    await assert_works_unseen(world.client(own), tap)


@pytest.mark.parametrize("source", ["url", "client"])
async def test_valkeys(world, server, tap, source):
    url, library = server.url_through(tap, "valkeys"), valkey.asyncio if world.is_async else valkey
    await assert_works_unseen(world.client(url if source == "url" else library.Valkey.from_url(url)), tap)


@pytest.fixture
def shutting_down(monkeypatch):
    """`SSLSocket.shutdown` turns TLS off, and then shuts the socket. This lets a sender run in between."""
    begun, shutdown = threading.Event(), socket.socket.shutdown

    def slowly(self, how):
        if isinstance(self, ssl.SSLSocket):
            begun.set()
            time.sleep(0.3)
        shutdown(self, how)

    monkeypatch.setattr(socket.socket, "shutdown", slowly)
    return begun


async def test_closing_during_the_login(world, server, tap, shutting_down):
    asked = threading.Event()

    class Late(Credentials):
        def get_credentials(self):
            asked.set()
            shutting_down.wait(1)
            return super().get_credentials()

        async def get_credentials_async(self):
            asked.set()
            return await Credentials(1).get_credentials_async()

    own = own_client(world, tap.port, ssl=True, ssl_ca_certs=server.authority, credential_provider=Late())
    client = world.client(own)
    request = world.spawn(client.lock("a").acquire(10))
    await world.until(asked.is_set)
    await client.aclose()
    with pytest.raises(LockError):
        await request
    await world.until(lambda: not tap.connections)
    assert not tap.has_seen(SECRET)
