"""pytest fixtures. Each test gets a server of its own, which `redislock.lock()` uses too."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import redislock

from .server import Server


@pytest.fixture
def redislock_server(monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A throwaway server. For this test, `redislock.lock()` and REDISLOCK_URL point to it."""
    from ..api import toplevel

    with Server() as server:
        monkeypatch.setenv("REDISLOCK_URL", server.url)
        monkeypatch.setattr(toplevel, "_clients", {})
        yield server
        if isinstance(client := toplevel._clients.get(redislock.Client), redislock.Client):
            client.close()


@pytest.fixture
def redislock_client(redislock_server: Server) -> Iterator[redislock.Client]:
    """A `Client` on a throwaway server."""
    with redislock.Client(redislock_server.url) as client:
        yield client


@pytest.fixture
def redislock_async_client(redislock_server: Server) -> redislock.AsyncClient:
    """An `AsyncClient` on a throwaway server. It disconnects when the test's event loop ends."""
    return redislock.AsyncClient(redislock_server.url)
