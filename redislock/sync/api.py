"""`Client`, `Lock` and `Lease`, for threads."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import EllipsisType, FrameType, TracebackType
from typing import Any, Self, TypeVar, Unpack

from ..core import admin, blocks, holding, release
from ..core.acquire import acquire
from ..core.calls import Word
from ..core.client import BaseClient, BaseLock
from ..core.lease import BaseLease
from ..core.options import Duration, LeaseOptions, timeout_seconds
from ..core.records import LockInfo
from ..core.runtime import Steps
from ..errors import LockError, LockLost, LockTimeout
from .runtime import ThreadRuntime

T = TypeVar("T")


class Lease(BaseLease):
    """One acquisition. Any thread may use it."""

    __slots__ = ()

    def release(self) -> None:
        """Frees the lock. Raises `LockLost` if the lease did not last. A second call does nothing."""
        try:
            self._engine.runtime.run(release.release(self._engine, self), True)
        except BaseException:
            self._abandon()
            raise
        finally:
            if self._trace:
                self._end_trace()

    def extend(self, ttl: Duration) -> None:
        """Makes the lease last at least `ttl` from now, but not past `max_hold`."""
        self._engine.runtime.run(holding.extend(self._engine, self, ttl))

    def call(self, *command: Word) -> Any:
        """Runs one Redis command, only if this lease holds at that instant."""
        return self._engine.runtime.run(holding.call(self._engine, self, command))

    def detach(self, ttl: Duration | None = None) -> str:
        """Ends this lease but keeps the lock taken for `ttl`. Returns the ticket for `Client.adopt`."""
        try:
            ticket: str = self._engine.runtime.run(holding.detach(self._engine, self, ttl))
        except BaseException:
            if self._ended:
                self._abandon(cancelled=True)
            raise
        self._end_trace()
        return ticket

    def __enter__(self) -> Self:
        if self.lost:
            self.release()
        blocks.enter_lease(self, None)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_exception: object) -> None:
        try:
            blocks.leave(self._own_block, self._places, None)
        finally:
            self._leave(kind)

    def _leave(self, raising: type[BaseException] | None) -> None:
        try:
            self.release()
        except LockLost:
            if not raising:
                raise

    def _abandon(self, cancelled: bool = False) -> None:
        self._engine.runtime.run(release.abandon(self._engine, self, cancelled), True)
        self._end_trace()


class Lock(BaseLock):
    """A lock for `with`, or to decorate a function. It is cheap, and safe to share among threads."""

    __slots__ = ()

    def acquire(self, timeout: Duration | EllipsisType | None = ...) -> Lease:
        """Waits for the lock, by default as long as its `timeout` says. Raises `LockTimeout`."""
        return self._acquire(self._options.timeout if timeout is ... else timeout_seconds(timeout))

    def try_acquire(self) -> Lease | None:
        """Takes the lock if it is free now."""
        try:
            return self._acquire(0, may_fail=True)
        except LockTimeout:
            return None

    def release(self) -> None:
        """Releases the lease that this thread took from this object."""
        blocks.callers_lease(self._open, self._places, None).release()

    def locked(self) -> bool:
        """Whether anyone holds the lock."""
        engine = self._client._engine()
        return bool(engine.runtime.run(admin.locked(engine, self._places)))

    def __enter__(self) -> Lease:
        return self._acquire(self._options.timeout, sys._getframe(1))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        lease: Any = None
        try:
            lease = blocks.leave(self._open, self._places, None).lease
            lease._leave(kind)
        except BaseException as interruption:
            if not isinstance(interruption, LockError):
                lease = lease or blocks.leave_after_signal(self._open)
                lease._abandon()
            raise

    def _acquire(self, timeout: float, frame: FrameType | None = None, may_fail: bool = False) -> Lease:
        engine = self._client._engine()
        lease = Lease(engine, self._places, self._options)
        return _obtain(lease, acquire(engine, lease, timeout, None, may_fail), self._open, frame)


def _obtain(lease: Lease, steps: Steps[None], registry: blocks.Registry, frame: FrameType | None) -> Lease:
    try:
        lease._engine.runtime.run(steps)
        blocks.register(registry, lease, None, frame)
    except BaseException:
        blocks.unregister(registry, lease)
        lease._abandon(cancelled=True)
        raise
    return lease


class Client(BaseClient[Lock]):
    """Locks on one Redis deployment, for threads. One client serves a whole process, and its forks."""

    _asynchronous = False
    _lock_type = Lock

    def inspect(self, name: str) -> LockInfo | None:
        """Who holds a lock and who waits for it; None if nobody does."""
        return self._run(admin.inspect(self._engine(), self._keyspace.place(name)))

    def list(self, pattern: str = "*") -> Iterator[LockInfo]:
        """The held locks whose names match a Redis glob, as they are found."""
        listing = admin.Listing(self._engine(), pattern)
        while (page := self._run(listing.next_page())) is not None:
            yield from page

    def force_release(self, name: str, token: str | None = None) -> bool:
        """Frees a lock from its present holders, or from the one with `token`. Says whether it did."""
        return self._run(admin.force_release(self._engine(), self._keyspace.place(name), token))

    def adopt(self, ticket: str, **options: Unpack[LeaseOptions]) -> Lease:
        """Takes over a lease that `Lease.detach` gave up. A ticket works once."""
        place, checked, mode, owner = self._ticket(ticket, options)
        lease = Lease(self._engine(), (place,), checked)
        return _obtain(lease, holding.adopt(lease._engine, lease, place, mode, owner), {}, None)

    def close(self) -> None:
        """Fails waiters, marks leases lost and disconnects. Held locks are left to expire."""
        with self._starting:
            self._closed = True
        if self._running:
            self._running.runtime.run(self._running.close(), True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _forget_engines(self) -> None:
        self._running: Any = None
        self._starting = threading.Lock()

    def _engine(self) -> Any:
        if self._running is None:
            with self._starting:
                self._running = self._running or self._new_engine(ThreadRuntime())
        return self._running

    def _run(self, steps: Steps[T]) -> T:
        result: T = self._engine().runtime.run(steps)
        return result
