"""`Lock` and `AsyncLock`: cheap descriptions of a lock, safe to share among threads and tasks."""

import inspect
import sys
from collections.abc import Coroutine, Iterable
from types import EllipsisType, FrameType
from typing import Any, ClassVar, Generic, Never, Protocol, Self, TypeVar

from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..errors import LockError, LockTimeout
from ..locks import admin, mistakes
from ..locks.keys import LockKeys
from ..locks.options import Duration, Options, timeout_seconds
from ..locks.session import Session
from ..locks.state import describe
from . import blocks
from .base_lease import D
from .blocks import L, Registry, running_task
from .decorator import Function, decorate
from .lease import AsyncLease, Exit, Lease, LeaseInTask
from .statements import beginning_in, watched

D_co = TypeVar("D_co", covariant=True)


class Maker(Protocol[D_co]):
    """The client that made a lock."""

    _defaults: Options

    def _engine(self) -> tuple[Session, D_co]: ...
    def _keys(self, names: Iterable[str]) -> tuple[LockKeys, ...]: ...


def not_for_acquire(names: Iterable[str]) -> TypeError:
    return mistakes.unknown(names, ["timeout"], "acquire()")


class BaseLock(Generic[D, L]):
    __slots__ = ("_client", "_keys", "_open", "_options")
    _asynchronous: ClassVar[bool]

    def __init__(
        self, client: Maker[D], keys: tuple[LockKeys, ...] = (), options: Options | None = None, **_: Never
    ) -> None:
        if not isinstance(options, Options):  # as other libraries' locks are made
            raise TypeError(
                "a lock comes from redislock.lock(name), or from redislock.Client(redis).lock(name)"
            )
        self._client, self._keys, self._options = client, keys, options
        self._open: Registry[L] = Registry()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {describe(self._keys)}>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._client, self._keys, self._options)

    @property
    def name(self) -> str:
        return self._keys[0].name

    def __call__(self, function: Function) -> Function:
        """Runs each call of `function` under the lock. `{fields}` in the name come from its arguments."""
        return self._decorate(function, skip=False)

    def _decorate(self, function: Function, skip: bool) -> Function:
        if inspect.iscoroutinefunction(function) != self._asynchronous:
            raise TypeError("a Client's lock decorates a `def`, and an AsyncClient's an `async def`")
        return decorate(function, [keys.name for keys in self._keys], self._named, skip)

    def _named(self, names: list[str]) -> Self:
        return type(self)(self._client, self._client._keys(names), self._options)

    def _timeout(self, timeout: Duration | EllipsisType | None) -> float:
        return self._options.timeout if timeout is ... else timeout_seconds(timeout)


class Lock(BaseLock[ThreadDriver, Lease]):
    """A lock for `with`, or to decorate a function. It is cheap, and safe to share among threads."""

    __slots__ = ()
    _asynchronous = False

    def acquire(self, timeout: Duration | EllipsisType | None = ..., **unknown: Never) -> Lease:
        """Waits for the lock, by default as long as its `timeout` says. Raises `LockTimeout`."""
        if unknown:
            raise not_for_acquire(unknown)
        return self._acquire(self._timeout(timeout))

    def try_acquire(self) -> Lease | None:
        """Takes the lock if it is free now."""
        try:
            return self._acquire(0, may_fail=True)
        except LockTimeout:
            return None

    def release(self) -> None:
        """Releases the lease that this thread took from this object."""
        blocks.callers_lease(self._open, self._keys, None).release()

    def locked(self) -> bool:
        """Whether anyone holds the lock."""
        session, driver = self._client._engine()
        return driver.run(admin.locked(session, self._keys))

    def __enter__(self) -> Lease:
        return self._acquire(self._options.timeout, sys._getframe(1))

    @watched
    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        try:
            lease = blocks.leaving(self._open, self._keys, None)
        except LockError:
            raise
        except BaseException as interruption:
            lease = blocks.leaving(self._open, self._keys, None)
            lease._leave(lease._entry, type(interruption))
            raise
        lease._leave(lease._entry, kind)

    def _acquire(self, timeout: float, frame: FrameType | None = None, may_fail: bool = False) -> Lease:
        (session, driver), host = self._client._engine(), running_task()
        lease = (LeaseInTask if host and not frame else Lease)(session, driver, self._keys, self._options)
        lease._host = host
        if frame:
            lease._state.bind(beginning_in(frame))
        return driver.run_here(lease._acquire(timeout, self._open, None, frame, may_fail), lease._undo)


class AsyncLock(BaseLock[AsyncDriver, AsyncLease]):
    """A lock for `async with`, or to decorate a coroutine function. It is cheap, and safe to share."""

    __slots__ = ()
    _asynchronous = True

    async def acquire(self, timeout: Duration | EllipsisType | None = ..., **unknown: Never) -> AsyncLease:
        """Waits for the lock, by default as long as its `timeout` says. Raises `LockTimeout`."""
        if unknown:
            raise not_for_acquire(unknown)
        return await self._acquire(self._timeout(timeout))

    async def try_acquire(self) -> AsyncLease | None:
        """Takes the lock if it is free now."""
        try:
            return await self._acquire(0, may_fail=True)
        except LockTimeout:
            return None

    async def release(self) -> None:
        """Releases the lease that this task took from this object."""
        await blocks.callers_lease(self._open, self._keys, running_task()).release()

    async def locked(self) -> bool:
        """Whether anyone holds the lock."""
        session, driver = self._client._engine()
        return await driver.run(admin.locked(session, self._keys))

    def __aenter__(self) -> Coroutine[Any, Any, AsyncLease]:
        return self._acquire(self._options.timeout, sys._getframe(1))

    @watched
    def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Exit:
        lease = blocks.leaving(self._open, self._keys, task := running_task())
        return lease._leave(lease._entry, error, task)

    def _acquire(
        self, timeout: float, frame: FrameType | None = None, may_fail: bool = False
    ) -> Coroutine[Any, Any, AsyncLease]:
        session, driver = self._client._engine()
        lease = AsyncLease(session, driver, self._keys, self._options)
        if frame:
            lease._state.bind(beginning_in(frame))
        return driver.run_here(
            lease._acquire(timeout, self._open, driver.current_task(), frame, may_fail), lease._undo
        )
