"""Behind a proxy that knows few commands, words its own errors, and ends logins."""

import pytest

from redislock import LockUnavailable

from ..support.deployments import Cluster
from ..support.middleboxes import UNKNOWN, UNSUPPORTED, Envoy
from .network import Credentials, Table, command, own_client, stays_held

ERRORS = pytest.mark.parametrize(("error", "runs"), [("upstream failure", True), ("no upstream host", False)])


@pytest.fixture
def envoy(server):
    with Envoy(server) as envoy:
        yield envoy


@pytest.fixture
async def client(world, envoy):
    client = world.client(envoy.url)
    await (await client.lock("warm-up").acquire()).release()
    return client


@pytest.mark.parametrize("refusal", [UNKNOWN, UNSUPPORTED], ids=["newer", "older"])
async def test_locks_and_the_cache_work(world, envoy, refusal):
    envoy.refusal = refusal
    first, second = world.client(envoy.url), world.client(envoy.url)
    async with first.lock("a", timeout=3) as lease:
        assert await lease.call("INCR", "count") == 1
        waiter = world.spawn(second.lock("a").acquire())
        await world.queued(first, "a", 1)
    await world.until(waiter.done, 2)
    assert (await waiter).fence > lease.fence
    assert [await Table(world, first, "first").read(), await Table(world, second).read()] == ["first"] * 2


def test_run_behind_an_older_envoy(envoy):
    envoy.refusal = UNSUPPORTED
    with command(envoy.url, "run", "--wait", 3, "a", "--", "echo", "ran") as process:
        assert (process.finish().status, process.out) == (0, "ran\n"), process.err


async def test_a_call_that_the_proxy_gave_up_on_has_an_unknown_outcome(client, envoy, db):
    async with client.lock("a") as lease:
        envoy.fail_once(b"INCR", "upstream failure", runs=True)
        with pytest.raises(LockUnavailable, match="outcome unknown"):
            await lease.call("INCR", "count")
    assert db.get("count") == b"1"


@ERRORS
async def test_an_acquire_is_retried(client, envoy, db, error, runs):
    envoy.fail_once(b"lock:a", error, runs)
    lease = await client.lock("a").acquire(10)
    assert not envoy.failure
    assert lease.token.encode() in db.get("lock:a")


@ERRORS
async def test_a_release_is_retried_and_is_no_loss(world, client, envoy, db, error, runs):
    lease = await client.lock("a").acquire()
    envoy.fail_once(b"lock:a", error, runs)
    await lease.release()
    await world.until(lambda: not db.exists("lock:a"), 3)
    assert not envoy.failure
    assert not lease.lost


@ERRORS
async def test_the_cache_takes_it_for_an_outage(world, client, envoy, error, runs):
    table = Table(world, client, "old")
    await table.read("product")
    envoy.fail_once(b"product", error, runs)
    assert await table.read("product") == "old"
    table.value = "new"
    envoy.fail_once(b"product", error, runs)
    await table.cache.invalidate("product")
    assert not envoy.failure
    assert await table.read("product") == "new"


class Login:
    def __init__(self, world, envoy):
        self.envoy, self.credentials = envoy, Credentials()
        envoy.password = self.credentials.password
        self.client = world.client(own_client(world, envoy.port, credential_provider=self.credentials))

    def expire(self):
        self.envoy.password = self.credentials.password = f"{self.envoy.password}+"


@pytest.fixture
def login(world, envoy):
    return Login(world, envoy)


async def test_a_lease_outlives_its_login(world, login):
    lease = await login.client.lock("a", ttl=1.5).acquire()
    login.expire()
    assert await stays_held(world, 1.7, lease)


async def test_each_request_logs_in_again(world, login, db):
    table = Table(world, login.client)
    await table.read()
    login.expire()
    lease = await login.client.lock("a").try_acquire()
    for count in (1, 2):  # NOAUTH says that the command did not run, so its outcome is known
        login.expire()
        assert await lease.call("INCR", "count") == count
    login.expire()
    assert (await table.read(), table.loads) == ("row", 1)
    login.expire()
    await lease.release()
    assert not db.exists("lock:a")


async def test_a_login_that_cannot_be_renewed_is_an_error(login, envoy):
    await login.client.lock("a").acquire()
    envoy.password = "another"
    with pytest.raises(LockUnavailable, match=r"(?i)auth|password"):
        await login.client.lock("b").acquire(2)


async def test_a_proxy_that_passes_on_the_map_of_a_cluster_is_not_bypassed(world):
    with Cluster(shards=1) as cluster, Envoy(cluster.servers[0], also=[b"CLUSTER"]) as envoy:
        client = world.client(envoy.url)
        for name in "abc":
            async with client.lock(name):
                assert any(f"lock:{name}".encode() in words for words in envoy.passed)
