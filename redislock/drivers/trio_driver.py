"""The driver for trio. redis.asyncio does not run there, so threads do the I/O and tasks only wait."""

import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import anyio
import trio

from ..locks.session import Session
from ..runtime import Cleanup, Steps, T, notice_fork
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

    def current_task(self) -> object:
        return trio.lowlevel.current_task()

    def on_loop(self, action: Callable[[], object]) -> None:
        _call_soon(self._token, action)

    def _start_task(self, function: Callable[[], Coroutine[Any, Any, object]]) -> None:
        trio.lowlevel.spawn_system_task(
            function, name="redislock-background", context=contextvars.copy_context()
        )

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
                while not self.stopped:
                    await anyio.sleep(1)
            finally:
                await self.close()
                on_closed()

        self.session = session
        self.begin()
        trio.lowlevel.spawn_system_task(keeper, name="redislock-keeper")

    async def close(self) -> None:
        if trio.lowlevel.in_trio_task() and not self.stopped:
            with anyio.CancelScope(shield=True):
                await self.run_here(self.session.close())
        self.end()


def _call_soon(token: trio.lowlevel.TrioToken, action: Callable[[], object]) -> None:
    with contextlib.suppress(trio.RunFinishedError):
        token.run_sync_soon(action)
