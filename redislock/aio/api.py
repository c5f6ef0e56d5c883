"""`AsyncClient`, `AsyncLock` and `AsyncLease`, for asyncio."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Coroutine
from types import EllipsisType, FrameType
from typing import Any, Self, TypeVar, Unpack

from ..core import admin, blocks, holding, release
from ..core.acquire import acquire
from ..core.calls import Word
from ..core.client import BaseClient, BaseLock
from ..core.keys import Place
from ..core.lease import BaseLease
from ..core.options import Duration, LeaseOptions, timeout_seconds
from ..core.records import LockInfo
from ..core.runtime import Steps
from ..errors import LockLost, LockTimeout
from .loops import LoopEngines

T = TypeVar("T")


class AsyncLease(BaseLease):
    """One acquisition. Any task may use it."""

    __slots__ = ()

    async def release(self) -> None:
        """Frees the lock. Raises `LockLost` if the lease did not last. A second call does nothing."""
        try:
            await self._finish(release.release(self._engine, self))
        finally:
            self._end_trace()

    async def extend(self, ttl: Duration) -> None:
        """Makes the lease last at least `ttl` from now, but not past `max_hold`."""
        await self._engine.runtime.run(holding.extend(self._engine, self, ttl))

    async def call(self, *command: Word) -> Any:
        """Runs one Redis command, only if this lease holds at that instant."""
        return await self._engine.runtime.run(holding.call(self._engine, self, command))

    async def detach(self, ttl: Duration | None = None) -> str:
        """Ends this lease but keeps the lock taken for `ttl`. Returns the ticket for `adopt`."""
        try:
            ticket: str = await self._engine.runtime.run(holding.detach(self._engine, self, ttl))
        except (Exception, asyncio.CancelledError):
            if self._ended:
                await self._abandon()
            raise
        self._end_trace()
        return ticket

    async def __aenter__(self) -> Self:
        if self.lost:
            await self.release()
        blocks.enter_lease(self, asyncio.current_task())
        self._arm(asyncio.current_task())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await _leave(self._own_block, self._places, error)

    def _arm(self, task: asyncio.Task[Any] | None) -> None:
        if task and self._options.cancel_on_lost:
            self._interrupt = _Interruption(self, task)

    def _finish(self, steps: Steps[None]) -> Any:
        runtime: Any = self._engine.runtime
        return runtime.run(steps, finish=True)

    async def _abandon(self) -> None:
        await self._finish(release.abandon(self._engine, self, cancelled=True))
        self._end_trace()


class _Interruption:
    """Cancels the body of an `async with` when its lease is lost, as `asyncio.timeout` would."""

    __slots__ = ("earlier", "fired", "lease", "task")

    def __init__(self, lease: AsyncLease, task: asyncio.Task[Any]) -> None:
        self.lease, self.task, self.earlier, self.fired = lease, task, task.cancelling(), False

    def __call__(self) -> None:
        # Never at once: the task itself may have noticed the loss, and be past the body by its next await.
        runtime: Any = self.lease._engine.runtime
        runtime.soon(self._fire)

    def _fire(self) -> None:
        if self.lease._interrupt is self and not self.lease._ended:
            self.fired = self.task.cancel(self.lease._loss)

    def withdraw(self) -> bool:
        """Takes back our cancellation. Says whether it was the only one."""
        return self.task.uncancel() <= self.earlier


class AsyncLock(BaseLock):
    """A lock for `async with`, or to decorate a coroutine function. It is cheap, and safe to share."""

    __slots__ = ()

    async def acquire(self, timeout: Duration | EllipsisType | None = ...) -> AsyncLease:
        """Waits for the lock, by default as long as its `timeout` says. Raises `LockTimeout`."""
        return await self._acquire(self._options.timeout if timeout is ... else timeout_seconds(timeout))

    async def try_acquire(self) -> AsyncLease | None:
        """Takes the lock if it is free now."""
        try:
            return await self._acquire(0, may_fail=True)
        except LockTimeout:
            return None

    async def release(self) -> None:
        """Releases the lease that this task took from this object."""
        await blocks.callers_lease(self._open, self._places, asyncio.current_task()).release()

    async def locked(self) -> bool:
        """Whether anyone holds the lock."""
        engine = self._client._engine()
        return bool(await engine.runtime.run(admin.locked(engine, self._places)))

    def __aenter__(self) -> Coroutine[Any, Any, AsyncLease]:
        return self._acquire(self._options.timeout, sys._getframe(1))

    def __aexit__(
        self, kind: object, error: BaseException | None, traceback: object
    ) -> Coroutine[Any, Any, None]:
        return _leave(self._open, self._places, error)

    def _acquire(
        self, timeout: float, frame: FrameType | None = None, may_fail: bool = False
    ) -> Coroutine[Any, Any, AsyncLease]:
        engine = self._client._engine()
        task = asyncio.current_task(engine.runtime.loop)
        lease = AsyncLease(engine, self._places, self._options)
        return _obtain(lease, acquire(engine, lease, timeout, task, may_fail), self._open, task, frame)


async def _obtain(
    lease: AsyncLease, steps: Steps[None], registry: blocks.Registry, task: Any, frame: FrameType | None
) -> AsyncLease:
    runtime: Any = lease._engine.runtime
    try:
        await runtime.run_here(steps)
        blocks.register(registry, lease, task, frame)
    except (Exception, asyncio.CancelledError):
        blocks.unregister(registry, lease)
        await lease._abandon()
        raise
    if frame:
        lease._arm(task)
    return lease


async def _leave(registry: blocks.Registry, places: tuple[Place, ...], error: BaseException | None) -> None:
    loop = asyncio.get_running_loop()
    lease: Any = blocks.leave(registry, places, asyncio.current_task(loop)).lease
    interruption, lease._interrupt = lease._interrupt, None
    interrupted = interruption and interruption.fired and interruption.withdraw()
    try:
        await lease._engine.runtime.run(release.release(lease._engine, lease), True, loop)
    except LockLost:
        if error is None:
            raise
    finally:
        if lease._trace:
            lease._end_trace()
    if interrupted and isinstance(error, asyncio.CancelledError):
        raise LockLost(lease._loss) from error


class AsyncClient(BaseClient[AsyncLock]):
    """Locks on one Redis deployment, for asyncio. One client serves any number of event loops."""

    _asynchronous = True
    _lock_type = AsyncLock

    async def inspect(self, name: str) -> LockInfo | None:
        """Who holds a lock and who waits for it; None if nobody does."""
        return await self._run(admin.inspect(self._engine(), self._keyspace.place(name)))

    async def list(self, pattern: str = "*") -> AsyncIterator[LockInfo]:
        """The held locks whose names match a Redis glob, as they are found."""
        listing = admin.Listing(self._engine(), pattern)
        while (page := await self._run(listing.next_page())) is not None:
            for info in page:
                yield info

    async def force_release(self, name: str, token: str | None = None) -> bool:
        """Frees a lock from its present holders, or from the one with `token`. Says whether it did."""
        return await self._run(admin.force_release(self._engine(), self._keyspace.place(name), token))

    async def adopt(self, ticket: str, **options: Unpack[LeaseOptions]) -> AsyncLease:
        """Takes over a lease that `detach` gave up. A ticket works once."""
        place, checked, mode, owner = self._ticket(ticket, options)
        lease = AsyncLease(self._engine(), (place,), checked)
        return await _obtain(lease, holding.adopt(lease._engine, lease, place, mode, owner), {}, None, None)

    async def aclose(self) -> None:
        """Fails waiters, marks leases lost and disconnects. Held locks are left to expire."""
        self._closed = True
        await self._engines.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _forget_engines(self) -> None:
        self._engines = LoopEngines()

    def _engine(self) -> Any:
        return self._engines.get(asyncio.get_running_loop()) or self._engines.start(self._new_engine)

    async def _run(self, steps: Steps[T]) -> T:
        result: T = await self._engine().runtime.run(steps)
        return result
