"""`lock()` and `configure()`: locks without a client object in sight."""

import os
import sys
from collections.abc import Coroutine
from types import EllipsisType
from typing import Any, Literal, TypeVar, Unpack, overload

from ..errors import LockError
from ..locks.keys import encode_name
from ..locks.options import DEFAULT_TTL, Duration, LockOptions, Options
from ..transport import DEFAULT_GRACE
from . import blocks
from .blocks import Registry, callers_entry, running_task
from .client import AsyncClient, Client
from .decorator import Function, decorate
from .lease import AsyncLease, Exit, Lease
from .lock import AsyncLock, Lock
from .skipping import SkippingLock, skips
from .statements import watched

C = TypeVar("C", Client, AsyncClient)
_clients: dict[type, Client | AsyncClient] = {}  # by their class


def configure(
    redis: Any,
    other: Any = None,
    *,
    prefix: str = "lock:",
    ttl: Duration = DEFAULT_TTL,
    replicas: int | Literal["auto"] = "auto",
    restart_grace: Duration = DEFAULT_GRACE,
    allow_eviction: bool = False,
) -> None:
    """Says which Redis `lock()` uses: a URL, or a sync redis-py client, an async one, or both.

    Leases taken before this call stay on the server where they were taken.
    """
    clients: dict[type, Client | AsyncClient] = {}
    for source in (redis,) if other is None else (redis, other):
        own = AsyncClient if hasattr(source, "__aenter__") else Client
        for kind in (Client, AsyncClient) if isinstance(source, str) else (own,):
            if kind in clients:
                raise TypeError("configure() takes a URL, or one sync and one async redis-py client")
            clients[kind] = kind(
                source,
                prefix=prefix,
                ttl=ttl,
                replicas=replicas,
                restart_grace=restart_grace,
                allow_eviction=allow_eviction,
            )
    global _clients
    _clients = clients


def _client(kind: type[C]) -> C:
    if not _clients:
        url = os.environ.get("REDISLOCK_URL", "").strip() or os.environ.get("REDIS_URL", "").strip()
        if not url:
            # Never localhost by default: two hosts would each hold "the" lock.
            raise LockError(
                'redislock has no server. Add redislock.configure("redis://host:6379"), or set REDISLOCK_URL'
            )
        for client in (AsyncClient(url), Client(url)):
            _clients.setdefault(type(client), client)
    if not isinstance(found := _clients.get(kind), kind):
        missing = "an async" if kind is AsyncClient else "a sync"
        raise LockError(f"this needs {missing} client: call redislock.configure(sync_redis, async_redis)")
    return found


class AnyLock:
    """What `lock()` returns. It finds its server on entry, and serves both `with` and `async with`."""

    __slots__ = ("_async", "_async_open", "_open", "_options", "_sync", "name")

    def __init__(self, name: str, options: LockOptions) -> None:
        self.name, self._options = name, options
        self._open: Registry[Lease] = Registry()
        self._async_open: Registry[AsyncLease] = Registry()
        self._sync: Lock | None = None
        self._async: AsyncLock | None = None

    def __repr__(self) -> str:
        return f"<lock {self.name!r}>"

    def __reduce__(self) -> tuple[object, ...]:
        return AnyLock, (self.name, self._options)

    def _sync_lock(self) -> Lock:
        client, before = _client(Client), self._sync
        if before and before._client is client:
            return before
        self._sync = bound = client.lock(self.name, **self._options)
        bound._open = self._open  # its open blocks outlast a configure()
        return bound

    def _async_lock(self) -> AsyncLock:
        client, before = _client(AsyncClient), self._async
        if before and before._client is client:
            return before
        self._async = bound = client.lock(self.name, **self._options)
        bound._open = self._async_open
        return bound

    def acquire(self, timeout: Duration | EllipsisType | None = ...) -> Lease:
        return self._sync_lock().acquire(timeout)

    def try_acquire(self) -> Lease | None:
        return self._sync_lock().try_acquire()

    def release(self) -> None:
        """Releases this thread's or task's lease. After `aacquire()`, it does not wait for Redis."""
        if not self._is_async_caller():
            return self._sync_lock().release()
        lease = blocks.callers_lease(self._async_open, self._async_lock()._keys, running_task())
        was_lost = lease.lost
        with lease._driver.mutex:
            lease._session.counts.released += not was_lost
            lease._on_left()
        if was_lost:
            raise lease._state.error()
        return None

    async def arelease(self) -> None:
        """Releases the lease that this task took."""
        if self._open and not self._is_async_caller():
            return self._sync_lock().release()
        return await self._async_lock().release()

    def _is_async_caller(self) -> bool:
        task = running_task()
        return bool(task and callers_entry(self._async_open, task))

    def locked(self) -> bool:
        return self._sync_lock().locked()

    async def aacquire(self, timeout: Duration | EllipsisType | None = ...) -> AsyncLease:
        return await self._async_lock().acquire(timeout)

    async def atry_acquire(self) -> AsyncLease | None:
        return await self._async_lock().try_acquire()

    def __enter__(self) -> Lease:
        bound = self._sync_lock()
        return bound._acquire(bound._options.timeout, sys._getframe(1))

    @watched
    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        Lock.__exit__(self._sync or self._sync_lock(), kind, error, traceback)

    def __aenter__(self) -> Coroutine[Any, Any, AsyncLease]:
        bound = self._async_lock()
        return bound._acquire(bound._options.timeout, sys._getframe(1))

    @watched
    def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Exit:
        return AsyncLock.__aexit__(self._async or self._async_lock(), kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        return self._decorate(function, skip=False)

    def _decorate(self, function: Function, skip: bool) -> Function:
        return decorate(function, [self.name], lambda names: AnyLock(names[0], self._options), skip)


@overload
def lock(name: str, *, if_busy: Literal["wait"] = "wait", **options: Unpack[LockOptions]) -> AnyLock: ...
@overload
def lock(name: str, *, if_busy: Literal["skip"], **options: Unpack[LockOptions]) -> SkippingLock: ...
def lock(name: str, *, if_busy: str = "wait", **options: Unpack[LockOptions]) -> AnyLock | SkippingLock:
    """The lock on `name`, for `with`, `async with`, or to decorate a function. Options: see `Client.lock`."""
    encode_name(name)
    skip = skips(if_busy, options)
    if options:
        Options(DEFAULT_TTL, **options)  # a mistake shows here, and not at the first entry
    return SkippingLock(AnyLock(name, options)) if skip else AnyLock(name, options)
