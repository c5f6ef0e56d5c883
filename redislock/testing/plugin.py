"""pytest fixtures. Each test gets a server of its own, which `redislock.lock()` and `Client()` use too."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import redislock

from .server import Server


@pytest.fixture
def redislock_server(monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A throwaway server. `lock()`, `Client()` and REDISLOCK_URL point to it, whatever `configure` says."""
    from .redirect import redirected_to

    with Server() as server, redirected_to(server):
        monkeypatch.setenv("REDISLOCK_URL", server.url)
        yield server


@pytest.fixture
def redislock_client(redislock_server: Server) -> Iterator[redislock.Client]:
    """A `Client` on a throwaway server, with the settings that the application gave to `configure`."""
    with redislock.Client() as client:
        yield client


@pytest.fixture
def redislock_async_client(redislock_server: Server) -> redislock.AsyncClient:
    """As `redislock_client`, but an `AsyncClient`. It disconnects when the test's event loop ends."""
    return redislock.AsyncClient()
