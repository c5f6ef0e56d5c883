"""`lock()` and `configure()`: locks without a client object in sight."""

from __future__ import annotations

import os
import sys
from types import EllipsisType
from typing import Any, Literal, Unpack

from .aio import AsyncClient, AsyncLease, AsyncLock
from .core.blocks import Registry
from .core.client import Function
from .core.decorator import decorate
from .core.keys import encode_name
from .core.options import DEFAULT_TTL, Duration, LockOptions, Options
from .errors import LockError
from .sync import Client, Lease, Lock

_clients: dict[bool, Any] = {}  # by whether they are async


def configure(
    redis: Any,
    other: Any = None,
    *,
    prefix: str = "lock:",
    ttl: Duration = DEFAULT_TTL,
    replicas: int | Literal["auto"] = "auto",
) -> None:
    """Says which Redis `lock()` uses: a URL, or a sync redis-py client, an async one, or both.

    Leases taken before this call stay on the server where they were taken.
    """
    clients = {}
    for source in (redis,) if other is None else (redis, other):
        for asynchronous in (False, True) if isinstance(source, str) else (hasattr(source, "__aenter__"),):
            if asynchronous in clients:
                raise TypeError("configure() takes a URL, or one sync and one async redis-py client")
            kind = AsyncClient if asynchronous else Client
            clients[asynchronous] = kind(source, prefix=prefix, ttl=ttl, replicas=replicas)
    global _clients
    _clients = clients


def _client(asynchronous: bool) -> Any:
    if not _clients:
        url = os.environ.get("REDISLOCK_URL", "").strip() or os.environ.get("REDIS_URL", "").strip()
        if not url:
            # Never localhost by default: two hosts would each hold "the" lock.
            raise LockError(
                'redislock has no server. Add redislock.configure("redis://host:6379"), or set REDISLOCK_URL'
            )
        for key, client in ((True, AsyncClient(url)), (False, Client(url))):
            _clients.setdefault(key, client)
    if asynchronous not in _clients:
        missing = "an async" if asynchronous else "a sync"
        raise LockError(f"this needs {missing} client: call redislock.configure(sync_redis, async_redis)")
    return _clients[asynchronous]


class AnyLock:
    """What `lock()` returns. It finds its server on entry, and serves both `with` and `async with`."""

    __slots__ = ("_async", "_open", "_options", "_sync", "name")

    def __init__(self, name: str, options: LockOptions) -> None:
        self.name, self._options = name, options
        self._open: Registry = {}  # shared by the locks below, so that it outlasts a configure()
        self._sync: Any = None
        self._async: Any = None

    def __repr__(self) -> str:
        return f"<lock {self.name!r}>"

    def _bind(self, bound: Any, asynchronous: bool) -> Any:
        client = _clients.get(asynchronous) or _client(asynchronous)
        if bound is None or bound._client is not client:
            bound = client.lock(self.name, **self._options)
            bound._open = self._open
        return bound

    def _sync_lock(self) -> Lock:
        bound: Lock = self._bind(self._sync, False)
        self._sync = bound
        return bound

    def _async_lock(self) -> AsyncLock:
        bound: AsyncLock = self._bind(self._async, True)
        self._async = bound
        return bound

    def acquire(self, timeout: Duration | EllipsisType | None = ...) -> Lease:
        return self._sync_lock().acquire(timeout)

    def try_acquire(self) -> Lease | None:
        return self._sync_lock().try_acquire()

    def release(self) -> None:
        self._sync_lock().release()

    def locked(self) -> bool:
        return self._sync_lock().locked()

    async def aacquire(self, timeout: Duration | EllipsisType | None = ...) -> AsyncLease:
        return await self._async_lock().acquire(timeout)

    async def atry_acquire(self) -> AsyncLease | None:
        return await self._async_lock().try_acquire()

    def __enter__(self) -> Lease:
        bound = self._sync_lock()
        return bound._acquire(bound._options.timeout, sys._getframe(1))

    def __exit__(self, *exception: Any) -> None:
        self._sync.__exit__(*exception)

    async def __aenter__(self) -> AsyncLease:
        bound = self._async_lock()
        return await bound._acquire(bound._options.timeout, sys._getframe(1))

    async def __aexit__(self, *exception: Any) -> None:
        await self._async.__aexit__(*exception)

    def __call__(self, function: Function) -> Function:
        decorated: Function = decorate(function, [self.name], lambda names: AnyLock(names[0], self._options))
        return decorated


def lock(name: str, **options: Unpack[LockOptions]) -> AnyLock:
    """The lock on `name`, for `with`, `async with`, or to decorate a function. Options: see `Client.lock`."""
    encode_name(name)
    if options:
        Options(DEFAULT_TTL, **options)  # a mistake shows here, and not at the first entry
    return AnyLock(name, options)
