"""What users get for their own tests."""

import asyncio
import shutil
from pathlib import Path

import fakeredis
import pytest

import redislock
from redislock import LockLost
from redislock.testing import Server, make_lost

from ..support.world import real
from ..transport.test_servers import exercise


def test_the_fixtures_give_a_server_that_lock_uses_too(redislock_client):
    with redislock.lock("a"):
        assert redislock_client.lock("a").locked()


async def test_the_async_fixture(redislock_async_client):
    async with redislock.lock("a"):
        assert await redislock_async_client.lock("a").locked()


async def test_make_lost_does_all_that_a_real_loss_does(world, client, other):
    told = []
    with pytest.raises(LockLost, match="a test"):
        async with client.lock("a", on_lost=told.append, min_hold=100) as lease:
            make_lost(real(lease))
            assert lease.lost
            if world.is_async:
                await asyncio.Event().wait()
    await world.until(lambda: told)
    assert await other.lock("a", timeout=5).acquire()


async def test_without_a_real_server_it_is_fakeredis_and_says_so(world, monkeypatch, tmp_path):
    assert world.server.kind in ("redis-server", "valkey-server")
    monkeypatch.setenv("PATH", str(tmp_path))
    with Server() as server:
        assert server.kind == "fakeredis"
        await exercise(world, world.client(server.url), world.client(server.url))
    with pytest.raises(FileNotFoundError, match="PATH"):
        Server("--maxmemory", "1mb")


def test_a_server_is_found_in_a_relative_folder_of_path(monkeypatch):
    folder = Path(shutil.which("redis-server") or shutil.which("valkey-server")).parent
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("PATH", folder.name)
    with Server() as server, redislock.Client(server.url) as client:
        assert server.kind != "fakeredis"
        assert client.lock("a").try_acquire()


async def test_a_client_on_an_in_memory_fake(world):
    data = fakeredis.FakeServer()
    kind = fakeredis.FakeAsyncRedis if world.is_async else fakeredis.FakeRedis
    await exercise(world, world.client(kind(server=data)), world.client(kind(server=data)))
    async with world.client(kind(server=data, decode_responses=True)).lock("a") as lease:
        assert await lease.call("SET", "stock", 1) == "OK"
    assert fakeredis.FakeRedis(server=data).get("stock") == b"1"
    assert await world.client(kind()).lock("a").try_acquire()
