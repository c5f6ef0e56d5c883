"""`Lease` and `AsyncLease`."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Self

from ..drivers.loop import LoopDriver
from ..drivers.threads import ThreadDriver
from ..errors import LockLost
from ..locks import holding
from ..locks.options import Duration
from ..transport.resp import Word
from . import blocks
from .base_lease import BaseLease
from .blocks import Registry, Task


class Lease(BaseLease[ThreadDriver]):
    """One acquisition. Any thread may use it."""

    __slots__ = ()

    def release(self) -> None:
        """Frees the lock. Raises `LockLost` if the lease did not last. A second call does nothing."""
        self._driver.finish(self._release(), self._abandon)

    def extend(self, ttl: Duration) -> None:
        """Makes the lease last at least `ttl` from now, but not past `max_hold`."""
        self._driver.run(holding.extend(self._session, self._state, ttl))

    def call(self, *command: Word) -> Any:
        """Runs one Redis command, only if this lease holds at that instant."""
        return self._driver.run(holding.call(self._session, self._state, command))

    def detach(self, ttl: Duration | None = None) -> str:
        """Ends this lease but keeps the lock taken for `ttl`. Returns the ticket for `Client.adopt`."""
        return self._driver.run(self._detach(ttl), self._undo_detach)

    def __enter__(self) -> Self:
        if self.lost:
            self.release()
        return self._enter(None)

    def __exit__(self, kind: type[BaseException] | None, *_exception: object) -> None:
        self._leave(self._own_block or {}, kind)

    def _leave(self, registry: Registry[Any], raising: type[BaseException] | None) -> None:
        try:
            blocks.forget(registry, self)
            self.release()
        except LockLost:
            if not raising:
                raise


class AsyncLease(BaseLease[LoopDriver]):
    """One acquisition. Any task may use it."""

    _body: tuple[asyncio.Task[Any], int] | None = None  # its task, and how often that was cancelled before
    _cancelled = False

    async def release(self) -> None:
        """Frees the lock. Raises `LockLost` if the lease did not last. A second call does nothing."""
        await self._driver.run(self._release(), self._abandon)

    async def extend(self, ttl: Duration) -> None:
        """Makes the lease last at least `ttl` from now, but not past `max_hold`."""
        await self._driver.run(holding.extend(self._session, self._state, ttl))

    async def call(self, *command: Word) -> Any:
        """Runs one Redis command, only if this lease holds at that instant."""
        return await self._driver.run(holding.call(self._session, self._state, command))

    async def detach(self, ttl: Duration | None = None) -> str:
        """Ends this lease but keeps the lock taken for `ttl`. Returns the ticket for `adopt`."""
        return await self._driver.run(self._detach(ttl), self._undo_detach)

    async def __aenter__(self) -> Self:
        if self.lost:
            await self.release()
        return self._enter(asyncio.current_task())

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._leave(self._own_block or {}, error, None)

    def _entered(self, task: Task) -> None:
        if task and self._state.options.cancel_on_lost:
            self._body = task, task.cancelling()

    def _interrupt(self) -> None:
        """Cancels the body of an `async with`, as `asyncio.timeout` would."""

        def cancel() -> None:
            if self._body and not self._state.ended:
                self._cancelled = self._body[0].cancel(self._state.loss)

        # Never at once: the task itself may have noticed the loss, and be past the body by its next await.
        self._driver.soon(cancel)

    def _leave(
        self, registry: Registry[Any], error: BaseException | None, task: Task
    ) -> Coroutine[Any, Any, None]:
        blocks.forget(registry, self)
        if error or self._cancelled or not task or task.get_loop() is not self._driver.loop:
            return self._leave_after(error)
        return self._driver.run_here(self._release(), self._abandon)

    async def _leave_after(self, error: BaseException | None) -> None:
        # We take back our cancellation, and see whether it was the only one.
        interrupted = self._cancelled and self._body and self._body[0].uncancel() <= self._body[1]
        try:
            await self.release()
        except LockLost:
            if error is None:
                raise
        if interrupted and isinstance(error, asyncio.CancelledError):
            raise LockLost(self._state.loss) from error
