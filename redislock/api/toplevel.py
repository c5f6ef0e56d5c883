"""`lock()` and `configure()`: locks without a client object in sight."""

import sys
from collections.abc import Coroutine
from types import EllipsisType
from typing import Any, Literal, Never, TypeVar, Unpack, overload

from ..drivers.redis_py import target_of
from ..locks import mistakes
from ..locks.keys import chosen_prefix, encode_name
from ..locks.options import DEFAULT_TTL, Duration, LockOptions, Options
from ..transport import DEFAULT_GRACE
from . import blocks, default
from .blocks import Registry, callers_entry, running_task
from .client import AsyncClient, Client
from .decorator import Function, decorate
from .lease import AsyncLease, Exit, Lease
from .lock import AsyncLock, Lock, not_for_acquire
from .skipping import SkippingLock, skips
from .statements import watched

C = TypeVar("C", Client, AsyncClient)
_clients: dict[type, Client | AsyncClient] = {}  # by their class


def configure(
    redis: Any,
    other: Any = None,
    *,
    prefix: str | EllipsisType = ...,
    ttl: Duration = DEFAULT_TTL,
    replicas: int | Literal["auto"] = "auto",
    restart_grace: Duration = DEFAULT_GRACE,
    allow_eviction: bool = False,
    confirm_release: bool = True,
    **unknown: Never,
) -> None:
    """Says which Redis `lock()` and `Client()` use: a URL, or a sync redis-py client, an async one, or both.

    Leases taken before this call stay on the server where they were taken.

    - `prefix=...`: the start of every key. By default $REDISLOCK_PREFIX, or else "lock:".
    - `ttl=30`: how long a lock outlives a holder that dies, unless the lock has its own.
    - `replicas="auto"`: how many replicas must confirm a grant.
    - `restart_grace=2`: for how long after a server's restart only earlier holders get locks.
    - `allow_eviction=False`: grant locks even while the server is evicting keys.
    - `confirm_release=True`: wait for Redis to answer a release. False saves that round trip.
    """
    if unknown:
        raise mistakes.unknown(unknown, mistakes.SETTINGS, "configure()")
    sources: dict[bool, object] = {}
    for source in (redis,) if other is None else (redis, other):
        for asynchronous in (False, True) if isinstance(source, str) else (hasattr(source, "__aenter__"),):
            if asynchronous in sources:
                raise TypeError("configure() takes a URL, or one sync and one async redis-py client")
            target_of(source, asynchronous)  # a mistake shows even in a test that will not use this server
            sources[asynchronous] = source
    given = chosen_prefix(prefix), ttl, replicas, restart_grace, allow_eviction, confirm_release
    settings = dict(zip(mistakes.SETTINGS, given, strict=True))
    use(default.redirected(default.Choice(sources, settings)))


def use(choice: default.Choice | None) -> None:
    global _clients
    _clients = _clients_for(choice) if choice else {}
    default.choose(choice)


def _clients_for(choice: default.Choice) -> dict[type, Client | AsyncClient]:
    settings = {**choice.settings, **choice.forced}
    kinds = [kind for kind in (Client, AsyncClient) if kind._asynchronous in choice.sources]
    return {kind: kind(choice.source(kind._asynchronous), **settings) for kind in kinds}


def _client(kind: type[C]) -> C:
    if not _clients:
        choice = default.chosen or default.redirected(default.from_environment())
        for each, client in _clients_for(choice).items():
            _clients.setdefault(each, client)
        if not default.chosen:
            default.choose(choice)
    if not isinstance(found := _clients.get(kind), kind):
        raise default.missing(kind._asynchronous)
    return found


def current_lease() -> Lease | AsyncLease | None:
    """The lease of the innermost open `with` block or decorated call, or None."""
    block = blocks.innermost.get()
    while block and (block.lease is None or block.lease._state.is_left):
        block = block.outer
    return block.lease if block else None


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

    def acquire(self, timeout: Duration | EllipsisType | None = ..., **unknown: Never) -> Lease:
        """Waits for the lock, by default as long as its `timeout` says. Raises `LockTimeout`."""
        if unknown:
            raise not_for_acquire(unknown)
        return self._sync_lock().acquire(timeout)

    def try_acquire(self) -> Lease | None:
        """Takes the lock if it is free now."""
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
        """Whether anyone holds the lock."""
        return self._sync_lock().locked()

    async def aacquire(self, timeout: Duration | EllipsisType | None = ..., **unknown: Never) -> AsyncLease:
        """`acquire`, for async code."""
        if unknown:
            raise not_for_acquire(unknown)
        return await self._async_lock().acquire(timeout)

    async def atry_acquire(self) -> AsyncLease | None:
        """`try_acquire`, for async code."""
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
    """The lock on `name`, for `with`, `async with`, or to decorate a function.

    It uses the server given to `configure`, else REDISLOCK_URL, else REDIS_URL. Options and defaults:

    - `timeout=None`: the longest wait, in seconds. It is not the expiry. None is for ever; 0 tries once.
    - `ttl=30`: how long the lock outlives a holder that dies. The default is the client's.
    - `renew=True`: renew the lease for as long as it is held.
    - `min_hold=None`: keep the lock taken until this long after the grant, even after a release.
    - `max_hold=None`: the lease is lost this long after the grant.
    - `takeover=None`: let the next waiter in once the holder's connection has been gone this long.
    - `shared=False`: take it as one of any number of readers.
    - `reentrant=False`: inside a block that holds the name, re-enter it.
    - `label=None`: text that `inspect` and other callers' errors show.
    - `on_lost=None`: a function that is called with the lease if it is lost.
    - `cancel_on_lost=True`: a loss cancels the body of an `async with`.
    - `confirm_release=None`: False saves the wait for Redis to answer a release. None is as the client.
    - `if_busy="wait"`: on a decorator, "skip" returns None if busy, at once or after `timeout`.
    """
    encode_name(name)
    skip = skips(if_busy, options)
    if options:
        Options(DEFAULT_TTL, **options)  # a mistake shows here, and not at the first entry
    return SkippingLock(AnyLock(name, options)) if skip else AnyLock(name, options)
