"""REDISLOCK_PREFIX."""

import pickle

import pytest

import redislock
from redislock.testing import Server

from ..support.deployments import leftovers


@pytest.fixture
def server():
    """One that `lock()` is not told of."""
    with Server() as server:
        yield server


async def test_it_is_the_default_of_any_client_not_given_a_prefix(world, server, db, monkeypatch):
    early = world.client(...).lock("early")  # as at import, before a .env file is loaded
    monkeypatch.setenv("REDISLOCK_URL", server.url)
    monkeypatch.setenv("REDISLOCK_PREFIX", "app:")
    for lock in (early, world.client().lock("url"), world.client(prefix="lock:").lock("given")):
        await lock.acquire()
    monkeypatch.setenv("REDISLOCK_PREFIX", "")
    await world.client().lock("empty").acquire()
    assert leftovers(db) == [b"app:early", b"app:url", b"lock:empty", b"lock:given"]


def test_configure_a_quorum_and_a_copy(server, db, monkeypatch):
    monkeypatch.setenv("REDISLOCK_PREFIX", "app:")
    redislock.configure(server.url)
    pickled = pickle.dumps(redislock.Client(server.url))
    quorum = redislock.QuorumClient([f"redis://127.0.0.1:{n}" for n in (1, 2, 3)], acknowledge_risks=True)
    assert quorum._keyspace.prefix == b"app:"  # it sends nothing
    monkeypatch.setenv("REDISLOCK_PREFIX", "other:")
    with redislock.lock("a"), pickle.loads(pickled) as copy, copy.lock("b"):
        assert leftovers(db) == [b"app:a", b"app:b"]


def test_a_bad_value_is_named(server, monkeypatch):
    monkeypatch.setenv("REDISLOCK_PREFIX", "a~rl{b}")
    with pytest.raises(ValueError, match="REDISLOCK_PREFIX"):
        redislock.Client(server.url)
