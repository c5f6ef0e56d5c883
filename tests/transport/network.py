"""What the tests of the network share."""

import asyncio
import contextlib
import os
import time

import redis
import trustme

from redislock.cache import AsyncCache, Cache
from redislock.testing import Server
from redislock.testing.server import free_port

from ..cli.support import Process
from ..support.deployments import Independent, connect
from ..support.proxy import Proxy
from ..support.world import drive, real

PASSWORD = "hunter2"


def add_user(server):
    """The default user stays, for the test's own connections."""
    connect(server).execute_command("ACL", "SETUSER", "app", "on", f">{PASSWORD}", "~*", "&*", "+@all")


def with_login(url):
    return url.replace("//", f"//app:{PASSWORD}@")


class Credentials(redis.CredentialProvider):
    """Asks a vault, which takes `seconds`."""

    def __init__(self, seconds=0.0, password=PASSWORD):
        self.seconds, self.password = seconds, password

    def get_credentials(self):
        time.sleep(self.seconds)
        return "app", self.password

    async def get_credentials_async(self):
        await asyncio.sleep(self.seconds)
        return "app", self.password


def own_client(world, port, **settings):
    return world.redis.Redis(host="127.0.0.1", port=port, protocol=2, **settings)


class TlsServer(Server):
    """It has the user of `add_user`, and listens in clear too."""

    def __init__(self, folder):
        authority, pem = trustme.CA(), folder / "server.pem"
        self.tls_port, self.authority = free_port(), str(folder / "authority.pem")
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        files = "--tls-cert-file", pem, "--tls-key-file", pem
        super().__init__("--tls-port", self.tls_port, *files, "--tls-auth-clients", "no")
        add_user(self)

    def url_through(self, proxy, scheme="rediss"):
        return with_login(f"{scheme}://127.0.0.1:{proxy.port}/1?ssl_ca_certs={self.authority}")


class ProxiedNodes(Independent):
    """For a quorum."""

    def build(self):
        super().build(3)
        self.proxies = [self.enter_context(contextlib.closing(Proxy(each.port))) for each in self.servers]
        self.urls = [proxy.url for proxy in self.proxies]


class Table:
    """A database behind a cache. It counts its loads."""

    def __init__(self, world, client, value="row", **settings):
        self.world, self.value, self.loads = world, value, 0
        self.cache = world.adapt((AsyncCache if world.is_async else Cache)(real(client), **settings))

    async def load(self):
        self.loads += 1
        return self.value

    async def read(self, key="key"):
        load = self.load if self.world.is_async else lambda: drive(self.load())
        return await self.cache.get_or_load(key, load, ttl=600)


async def stays_held(world, seconds, *leases):
    end = time.monotonic() + seconds
    while time.monotonic() < end and all(lease.held for lease in leases):
        await world.sleep(0.05)
    return all(lease.held for lease in leases)


@contextlib.contextmanager
def command(url, *arguments):
    with Process(arguments, {**os.environ, "REDISLOCK_URL": url}) as process:
        try:
            yield process
        finally:
            process.kill()
