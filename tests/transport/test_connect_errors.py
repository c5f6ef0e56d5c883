"""A connection that cannot be made: what is tried again, and what the error says."""

import pickle
import ssl
import traceback

import pytest
import redis

from redislock import LockUnavailable
from redislock.testing import Server

from ..support.deployments import Independent, connect, wait_for
from .network import PASSWORD, Credentials, Table, TlsServer, own_client, with_login


@pytest.fixture
def end_script(server, db):
    """The server answers BUSY until this is called."""

    def is_busy():
        try:
            return not db.ping()
        except redis.ResponseError as error:
            return "BUSY" in str(error)

    db.config_set("lua-time-limit", 10)
    script = connect(server).connection_pool.make_connection()
    script.send_command("EVAL", "while true do end", 0)
    wait_for(is_busy)
    yield db.script_kill
    script.disconnect()


@pytest.mark.parametrize("timeout", [10, None])
async def test_busy_in_reply_to_select_is_retried(world, proxy, end_script, timeout):
    attempt = world.spawn(world.client(f"{proxy.url}/3").lock("a").acquire(timeout))
    await world.until(lambda: attempt.done() or b"".join(proxy.requests).count(b"SELECT") > 2)
    end_script()
    assert (await attempt).held


async def test_the_cache_takes_busy_for_an_outage(world, server, end_script):
    assert await Table(world, world.client(f"{server.url}/3")).read() == "row"


async def test_busy_is_named_if_it_lasts(world, server, end_script):
    with pytest.raises(LockUnavailable, match="BUSY") as caught:
        await world.client(f"{server.url}/3").lock("a").acquire(0.3)
    assert "check the address" not in str(caught.value)


async def failure_of(request):
    with pytest.raises(LockUnavailable) as caught:
        await request
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert PASSWORD.encode() not in pickle.dumps(caught.value)
    return caught.value


def causes(error):
    """Its `__cause__`, and whatever led to that."""
    error = error.__cause__
    while error:
        yield error
        error = error.__cause__ or error.__context__


REQUESTS = {
    "acquire": lambda world, client: client.lock("a").acquire(),
    "inspect": lambda world, client: client.inspect("a"),
    "invalidate": lambda world, client: Table(world, client).cache.invalidate("a"),
}


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_dead_server_is_the_cause(world, server, name):
    server.kill()
    error = await failure_of(REQUESTS[name](world, world.client(with_login(server.url))))
    assert isinstance(error.__cause__, redis.ConnectionError | OSError)


async def test_a_dead_quorum_is_the_cause(world):
    with Independent(3) as nodes:
        for server in nodes.servers:
            server.kill()
        error = await failure_of(world.quorum([with_login(url) for url in nodes.urls]).lock("a").acquire())
    assert error.__cause__


async def test_a_wrong_password_is_the_cause(world, server):
    error = await failure_of(world.client(with_login(server.url)).lock("a").acquire())
    assert isinstance(error.__cause__, redis.RedisError)


async def test_an_untrusted_certificate_is_the_cause(world, tmp_path):
    with TlsServer(tmp_path) as server:
        client = world.client(with_login(f"rediss://127.0.0.1:{server.tls_port}"))
        error = await failure_of(client.lock("a").acquire())
    assert any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes(error))


async def test_a_credential_provider_that_raises_is_the_cause(world, server):
    class Sealed(Credentials):
        def get_credentials(self):
            raise LookupError("the vault is sealed")

        async def get_credentials_async(self):
            self.get_credentials()

    client = world.client(own_client(world, server.port, credential_provider=Sealed()))
    error = await failure_of(client.lock("a").acquire())
    assert any(isinstance(cause, LookupError) for cause in causes(error))
    assert "the vault is sealed" in str(error)
    assert "check the address" not in str(error)


async def test_a_cause_that_quotes_the_password_is_not_printed(world):
    with Server("--rename-command", "AUTH", "") as server:  # it repeats the words of an unknown command
        error = await failure_of(world.client(with_login(server.url)).lock("a").acquire())
    assert "AUTH" in str(error)
