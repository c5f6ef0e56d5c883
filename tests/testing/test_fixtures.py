"""The fixtures and freezegun, as an application's test suite meets them."""

import subprocess
import sys
import time

import pytest
from freezegun import freeze_time

from redislock import LockTimeout

APP = """
import os, redislock
from redislock.cache import Cache

client = redislock.Client(replicas=1)
cache = Cache(client, local_size=10)

@client.lock("job", if_busy="skip", min_hold=100)
def job():
    return "ran"

def start(prefix="app:"):
    redislock.configure(os.environ["REDIS_URL"], prefix=prefix, replicas=1)

start()
"""
TESTS = """
import asyncio, os, pytest, redis, redislock, app
from redislock.testing import Server, held_by_other

def keys(server):
    return redis.Redis.from_url(server.url).keys("*:job")

@pytest.mark.parametrize("n", [1, 2])
def test_configured_before(redislock_server, redislock_client, n):
    with held_by_other(redislock_client, "job"):
        assert app.job() is None and redislock.lock("job").locked()
    assert app.job() == "ran" and keys(redislock_server) == [b"app:job"]
    assert app.cache.get_or_load("k", lambda: n, ttl=60) == n
    app.client.close()

def test_configured_during(redislock_server, redislock_async_client):
    app.start("during:")
    redislock.lock("job").acquire()
    assert app.job() is None and keys(redislock_server) == [b"during:job"]
    assert asyncio.run(redislock_async_client.inspect("job"))

def test_configured_with_a_client(redislock_server):
    redislock.configure(redis.Redis.from_url(os.environ["REDIS_URL"], decode_responses=True))
    with redislock.lock("job") as lease:
        assert lease.call("SET", "a", 1) == "OK" and keys(redislock_server) == [b"lock:job"]

def test_another_throwaway_server_is_meant(redislock_server):
    with Server() as second:
        redislock.configure(second.url)
        with redislock.lock("job"):
            assert keys(second) == [b"lock:job"]

def test_afterwards_the_configuration_is_back():
    assert os.environ["REDIS_URL"].removeprefix("redis://") in repr(app.client)
"""


def test_no_test_reaches_the_applications_own_server(server, db, tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "test_app.py").write_text(TESTS)
    monkeypatch.setenv("REDIS_URL", server.url)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    connections = db.info()["total_connections_received"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "redislock.testing.plugin"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "6 passed" in run.stdout and run.returncode == 0, run.stdout + run.stderr
    assert db.info()["total_connections_received"] == connections


async def test_under_freezegun_leases_and_timeouts_run_on_real_time(world, server, client, other):
    with freeze_time("2001-01-01", real_asyncio=world.is_async) as clock:
        async with client.lock("a", ttl=0.9, min_hold=60) as lease:
            clock.tick(3600)
            with pytest.raises(LockTimeout):
                await world.spawn(other.lock("a").acquire(0.5))
            assert lease.held and client.stats()["renewed"] > 1 and time.time() < 1e9
        assert await other.lock("a").locked()
        server.advance(60)
        assert await other.lock("a").try_acquire()
