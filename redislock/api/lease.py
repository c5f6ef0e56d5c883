"""`Lease` and `AsyncLease`."""

import contextlib
import sys
from collections.abc import Coroutine
from types import FrameType
from typing import Any, NoReturn, Self

from ..drivers.awaiting import AsyncDriver, Body
from ..drivers.threads import ThreadDriver
from ..errors import LockLost
from ..locks import holding
from ..locks.options import Duration
from ..runtime import notice_fork, watch
from ..transport.resp import Word
from .base_lease import BaseLease
from .blocks import Entry, running_task
from .statements import watched

Exit = Coroutine[Any, Any, None]


class Lease(BaseLease[ThreadDriver]):
    """One acquisition. Any thread may use it."""

    __slots__ = ()

    def release(self) -> None:
        """Frees the lock. Raises `LockLost` if the lease did not last. A second call does nothing."""
        self._driver.finish(self._release(), self._abandon)

    def extend(self, ttl: Duration) -> None:
        """Makes the lease last at least `ttl` from now, but not past `max_hold`."""
        self._driver.run(holding.extend(self._session, self._state, ttl))

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Waits for a loss. True once the lease is lost; False at the timeout, or when it is released."""
        return self._driver.run(holding.wait_lost(self._state, timeout))

    def call(self, *command: Word) -> Any:
        """Runs one Redis command, only if this lease holds at that instant."""
        return self._driver.run(holding.call(self._session, self._state, command))

    def detach(self, ttl: Duration | None = None) -> str:
        """Ends this lease but keeps the lock taken for `ttl`. Returns the ticket for `Client.adopt`."""
        return self._driver.run(self._detach(ttl), self._undo_detach)

    def __enter__(self) -> Self:
        if self.lost:
            self.release()
        return self._enter(None, sys._getframe(1))

    @watched
    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._leave(self._own_block, kind)

    def _leave(self, block: Entry[Any] | None, raising: type[BaseException] | None) -> None:
        try:
            if block:
                block.close()
            self._driver.finish(self._release(), self._abandon)
        except LockLost:
            if not raising:
                raise
        except BaseException:
            self._driver.finish(self._abandon())
            raise


class LeaseInTask(Lease):
    """What a sync `acquire()` gives in a coroutine, where it is easily taken for the async one."""

    __slots__ = ()

    def __await__(self) -> NoReturn:
        self.release()
        raise TypeError(
            f"this acquire() is sync, so it cannot be awaited, and {self._state} has been released; use "
            "`async with`, aacquire(), or an AsyncClient"
        )

    __aenter__ = __aexit__ = __await__


class AsyncLease(BaseLease[AsyncDriver]):
    """One acquisition. Any task may use it."""

    __slots__ = ()

    async def release(self) -> None:
        """Frees the lock. Raises `LockLost` if the lease did not last. A second call does nothing."""
        await self._driver.run(self._release(), self._abandon)

    async def extend(self, ttl: Duration) -> None:
        """Makes the lease last at least `ttl` from now, but not past `max_hold`."""
        await self._driver.run(holding.extend(self._session, self._state, ttl))

    async def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Waits for a loss. True once the lease is lost; False at the timeout, or when it is released."""
        return await self._driver.run(holding.wait_lost(self._state, timeout))

    async def call(self, *command: Word) -> Any:
        """Runs one Redis command, only if this lease holds at that instant."""
        return await self._driver.run(holding.call(self._session, self._state, command))

    async def detach(self, ttl: Duration | None = None) -> str:
        """Ends this lease but keeps the lock taken for `ttl`. Returns the ticket for `adopt`."""
        return await self._driver.run(self._detach(ttl), self._undo_detach)

    def __aenter__(self) -> Coroutine[Any, Any, Self]:
        return self._aenter(sys._getframe(1))

    async def _aenter(self, frame: FrameType) -> Self:
        if self.lost:
            await self.release()
        return self._enter(running_task(), frame)

    @watched
    def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Exit:
        return self._leave(self._own_block, error, running_task())

    def _entered(self, task: object) -> None:
        if self._state.options.cancel_on_lost and not self._body:
            self._body = self._driver.body(task)

    def _interrupt(self) -> None:
        def cancel() -> None:
            if self._body and not self._state.ended:
                self._body.cancel(self._state.loss or "")

        # Never at once: the task itself may have noticed the loss, and be past the body by its next await.
        self._driver.on_loop(cancel)

    def _leave(self, block: Entry[Any] | None, error: BaseException | None, task: object) -> Exit:
        notice_fork()
        run = (
            self._driver.run_here
            if block and block is self._entry and block.task is task
            else self._driver.run
        )
        if block:
            block.close()
        body, self._body = self._body, None
        if error:
            leaving = self._leave_after(error, body)
        else:
            if body:
                body.leave(None)
            leaving = run(self._release(), self._abandon)
        self._state.bind(watch(leaving))  # the statement lets go of its exit before it awaits this
        return leaving

    async def _leave_after(self, error: BaseException, body: Body | None) -> None:
        try:
            interrupted = body and body.leave(error)
        finally:
            with contextlib.suppress(LockLost):
                await self.release()
        if interrupted:
            raise self._state.error() from error
