"""Servers that are down, restricted, full or set up in other ways."""

import re
import time
from pathlib import Path

import pytest
import trustme

from redislock import LockUnavailable
from redislock.testing import Server
from redislock.testing.server import free_port

from ..support.deployments import Replicated, connect, leftovers


async def exercise(world, first, second):
    """Contends, hands over, extends, inspects and forces."""
    lease = await first.lock("a", label="é").acquire()
    await lease.extend(60)
    assert await second.lock("a").try_acquire() is None
    waiter = world.spawn(second.lock("a").acquire())
    await world.queued(first, "a", 1)
    assert [info.holders[0].label async for info in second.list()] == ["é"]
    await lease.release()
    await world.until(waiter.done, 2)
    assert (await waiter).fence > lease.fence
    assert await first.force_release("a")
    permits = [await client.semaphore("s", 2).acquire() for client in (first, second)]
    assert len((await first.inspect("s")).holders) == 2
    assert await first.semaphore("s", 2).try_acquire() is None
    for permit in permits:
        await permit.release()


def user_url(server, *rules):
    connect(server).execute_command("ACL", "SETUSER", "app", "on", ">hunter2", *rules)
    return server.url.replace("//", "//app:hunter2@")


@pytest.mark.parametrize("fault", ["dead", "silent"])
async def test_a_client_that_never_connected_fails_within_two_seconds(world, server, proxy, fault):
    server.kill() if fault == "dead" else proxy.hold()
    url = server.url if fault == "dead" else proxy.url
    start = time.monotonic()
    with pytest.raises(LockUnavailable, match=f"'a' on {url.removeprefix('redis://')}"):
        await world.client(url).lock("a").acquire()
    assert time.monotonic() - start < 2


async def test_an_outage_is_ridden_out(world, server):
    client = await world.listening()
    server.kill()
    attempt = world.spawn(client.lock("a").acquire())
    await world.sleep(0.5)
    server.start()
    assert (await attempt).held


@pytest.mark.parametrize("options", [{"ttl": 0.5}, {"timeout": 0.5}])
async def test_an_outage_is_not_reported_as_busy(world, server, other, options):
    client = await world.listening()
    await other.lock("a").acquire()
    waiter = world.spawn(client.lock("a", **options).acquire())
    await world.queued(other, "a", 1)
    server.kill()
    await world.until(waiter.done, 2)
    with pytest.raises(LockUnavailable):
        await waiter
    with pytest.raises(LockUnavailable):
        await client.lock("a").try_acquire()


async def test_a_connection_closed_while_idle_costs_nothing(world, db):
    client = await world.listening()
    db.client_kill_filter(_type="normal")
    assert await client.lock("a").try_acquire()


@pytest.mark.parametrize("credentials", ["", ":hunter2@", "nobody:hunter2@"])
async def test_a_wrong_password(world, server, db, credentials):
    db.config_set("requirepass", "right")
    client = world.client(server.url.replace("//", f"//{credentials}"))
    with pytest.raises(LockUnavailable, match=r"(?i)auth|password") as caught:
        await client.lock("a").acquire()
    assert "hunter2" not in f"{caught.value} {client!r}"


@pytest.mark.parametrize("replicas", ["auto", 0, 1])
@pytest.mark.parametrize("name", ["held", "free"])
async def test_a_replica_is_never_busy(world, name, replicas):
    with Replicated() as deployment:
        await world.client(deployment.url).lock("held").acquire()
        with pytest.raises(LockUnavailable, match="replica"):
            await world.client(deployment.replicas[0].url, replicas=replicas).lock(name).try_acquire()


async def test_scripts_flushed_before_each_call(world, client, other, db):
    async def flushed(call):
        db.script_flush()
        return await call

    lease = await flushed(client.lock("a").acquire())
    await flushed(lease.extend(60))
    assert await flushed(other.lock("a").try_acquire()) is None
    assert await flushed(other.inspect("a"))
    await flushed(lease.release())
    await flushed((await flushed(client.lock_all(["a", "b", "c"]).acquire())).release())
    assert leftovers(db) == []


@pytest.mark.parametrize(
    ("rule", "logged"),
    [
        ("resetchannels", "SUBSCRIBE"),
        ("-@pubsub", "SUBSCRIBE"),
        ("-script", None),
        ("-info", "INFO"),
        ("-wait", None),
        ("-@dangerous", "INFO"),
        ("-cluster", None),
    ],
)
async def test_missing_rights_are_noticed_once_and_worked_around(world, server, caplog, rule, logged):
    url = user_url(server, "~*", "allchannels", "+@all", rule)
    await exercise(world, world.client(url), world.client(url))
    assert [
        re.search(r"refuses (\w+)", message)[1] for message in caplog.messages if "refuses" in message
    ] == ([logged] * 2 if logged else [])


def documented_acl():
    page = Path("docs/deployment.md").read_text()
    return re.search(r"ACL SETUSER redislock on >\S+ (.*?)```", page, re.DOTALL)[1].split()


async def test_the_acl_line_in_the_docs_is_enough(world, caplog):
    with Replicated() as deployment:
        url = user_url(deployment.primary, *documented_acl()) + "/2"
        await exercise(world, world.client(url), world.client(url))
        assert "refuses" not in caplog.text
        assert [
            entry for entry in connect(deployment.primary).acl_log() if "client" not in entry["object"]
        ] == []


@pytest.mark.parametrize("command", ["time", "evalsha", "exists"])
async def test_a_refused_command_is_named(world, server, command):
    url = user_url(server, "~*", "allchannels", "+@all", f"-{command}")
    with pytest.raises(LockUnavailable, match=rf"(?i)\b{command}\b.*ACL"):
        await world.client(url).lock("a").acquire()


async def test_at_maxmemory_release_works_and_acquire_says_why_not(world, client, other, db):
    lease = await client.lock("a").acquire()
    waiter = world.spawn(other.lock("a").acquire())
    await world.queued(client, "a", 1)
    db.config_set("maxmemory", 1)
    await lease.extend(60)
    await lease.release()
    await (await waiter).release()
    with pytest.raises(LockUnavailable, match="maxmemory"):
        await client.lock("a").acquire()
    assert leftovers(db) == []


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("decode", [True, False])
async def test_the_users_client_settings_change_nothing(world, server, protocol, decode):
    own = world.redis.Redis(host="127.0.0.1", port=server.port, protocol=protocol, decode_responses=decode)
    await exercise(world, world.client(own), world.client(own))


async def test_databases_are_separate(world, server, client):
    async with client.lock("a") as lease:
        await exercise(world, world.client(f"{server.url}/3"), world.client(f"{server.url}/3"))
        assert lease.held


async def test_unix_socket(world):
    with Server("--unixsocket", "redis.sock") as server:
        url = f"unix://{server.directory}/redis.sock"
        await world.until((server.directory / "redis.sock").exists)
        await exercise(world, world.client(url), world.client(url))


async def test_tls(world, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "s.pem")
    with Server(
        "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"
    ):
        url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={tmp_path}/ca.pem"
        first, second = world.client(url), world.client(url)
        await exercise(world, first, second)

        async def work(client, name):
            for _ in range(50):
                async with client.lock(name):
                    pass

        await world.gather([work(client, f"n{n % 3}") for n in range(8) for client in (first, second)])
        with pytest.raises(LockUnavailable, match="certificate"):
            await world.client(f"rediss://127.0.0.1:{port}").lock("a").acquire()


async def test_a_server_without_auth_does_not_echo_the_password(world):
    with (
        Server("--rename-command", "AUTH", "") as server,
        pytest.raises(LockUnavailable, match="AUTH") as caught,
    ):
        await world.client(server.url.replace("//", "//:hunter2@")).lock("a").acquire()
    assert "hunter2" not in str(caught.value)
