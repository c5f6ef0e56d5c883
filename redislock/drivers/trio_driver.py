"""The driver for trio. redis.asyncio does not run there, so threads do the I/O and tasks only wait."""

import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any

import anyio
import trio

from ..locks.session import Session
from ..runtime import Cleanup, Steps, T, log, notice_fork
from .awaiting import AsyncDriver
from .threaded import Threaded


class ScopeBody:
    """A cancel scope, so it must be left in the task that entered it, and in order."""

    def __init__(self, _task: object) -> None:
        self._scope = anyio.CancelScope().__enter__()

    def cancel(self, reason: str) -> None:
        self._scope.cancel()

    def leave(self, error: BaseException | None) -> bool:
        return self._scope.__exit__(
            type(error) if error else None, error, error.__traceback__ if error else None
        )


class TrioDriver(Threaded, AsyncDriver):
    body = ScopeBody

    def __init__(self) -> None:
        super().__init__()
        self._token = trio.lowlevel.current_trio_token()
        self._ended = anyio.Event()

    def current_task(self) -> object:
        return trio.lowlevel.current_task()

    def on_loop(self, action: Callable[[], object]) -> None:
        def guarded() -> None:
            with _contained():
                action()

        _call_soon(self._token, guarded)

    def stop(self) -> None:
        super().stop()
        self.on_loop(self._ended.set)

    def _start_task(self, function: Callable[[], Coroutine[Any, Any, object]]) -> None:
        async def guarded() -> None:
            with _contained():
                await function()

        context = contextvars.copy_context()
        with contextlib.suppress(RuntimeError):  # the run is ending
            trio.lowlevel.spawn_system_task(guarded, name="redislock-background", context=context)

    def _signal(self) -> tuple[Awaitable[object], Callable[[], object]]:
        event = anyio.Event()
        return event.wait(), partial(_call_soon, trio.lowlevel.current_trio_token(), event.set)

    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> Coroutine[Any, Any, T]:
        notice_fork()
        return self.run_here(steps, cleanup)

    def attach(self, session: Session, on_closed: Callable[[], object]) -> None:
        """trio cancels its system tasks last, after the tasks that may still have locks to release."""

        async def keeper() -> None:
            try:
                await self._ended.wait()
            finally:
                await self.close()
                on_closed()

        self.session = session
        self.begin()
        try:
            trio.lowlevel.spawn_system_task(keeper, name="redislock-keeper")
        except RuntimeError:  # the run is ending, and nothing else would stop the threads
            self.end()
            raise

    async def close(self) -> None:
        if trio.lowlevel.in_trio_task() and not self.stopped:
            with anyio.CancelScope(shield=True):
                await self.run_here(self.session.close())
        self.end()


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """asyncio logs an error in a callback or background task; trio would end the whole program."""
    try:
        yield
    except Exception:
        log.exception("a callback raised")


def _call_soon(token: trio.lowlevel.TrioToken, action: Callable[[], object]) -> None:
    with contextlib.suppress(trio.RunFinishedError):
        token.run_sync_soon(action)
