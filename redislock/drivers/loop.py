"""The driver for asyncio. Timers and sockets live on the caller's event loop, with no thread."""

import asyncio
import contextlib
import contextvars
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import anyio

from ..errors import LockError
from ..locks.cleanup import GRACE
from ..locks.session import Session
from ..runtime import Cleanup, Steps, T, notice_fork, now
from ..transport import Endpoint, Peer
from .awaiting import AsyncDriver
from .loop_wire import TransportWire

SPARE_TIMER = 0.1


class TaskBody:
    """It is cancelled as `asyncio.timeout` would do it."""

    __slots__ = ("_cancelled", "_earlier", "_task")

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self._task, self._earlier, self._cancelled = task, task.cancelling(), False

    def cancel(self, reason: str) -> None:
        self._cancelled = self._task.cancel(reason)

    def leave(self, error: BaseException | None) -> bool:
        was_only_ours = self._cancelled and self._task.uncancel() <= self._earlier
        return was_only_ours and isinstance(error, asyncio.CancelledError)


class LoopDriver(AsyncDriver):
    most_connections = 1
    body = TaskBody

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self._wires: set[TransportWire] = set()
        self._wakes_at = math.inf
        self._handles: tuple[asyncio.Handle, ...] = ()
        self._context = contextvars.Context()  # so that we keep no caller's variables alive
        self._tasks: set[asyncio.Task[object]] = set()

    def current_task(self) -> object:
        return asyncio.current_task(self.loop)

    def connect(self, endpoint: Endpoint, peer: Peer, timeout: float, listens: bool = False) -> TransportWire:
        return TransportWire(self, self.loop, self._wires, endpoint, peer, timeout)

    def wake_by(self, when: float) -> None:
        if when >= self._wakes_at or self.loop.is_closed():
            return
        if asyncio._get_running_loop() is not self.loop:  # such as a thread that has looked at `lease.lost`
            self.on_loop(self._wake)
            return
        # Two, because a signal that lands before a callback's first line would end the chain of them.
        delay, earlier, later = (
            max(0, when - now()),
            self._handles,
            partial(self.loop.call_later, context=self._context),
        )
        self._handles = later(delay, self._wake), later(delay + SPARE_TIMER, self._wake)
        self._wakes_at = when
        for handle in earlier:
            handle.cancel()

    def _wake(self) -> None:
        notice_fork()
        with self.mutex:
            when, self._wakes_at = 0.0, 0.0
            try:
                when = math.inf if self.stopped else self.run_timers()
            finally:
                self._wakes_at = math.inf
                self.wake_by(when)

    def stop(self) -> None:
        super().stop()
        for handle in self._handles:
            handle.cancel()

    def on_loop(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(action, context=self._context)

    def _start_task(self, function: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._tasks.add(task := self.loop.create_task(function(), name="redislock-background"))
        task.add_done_callback(self._tasks.discard)

    def _signal(self) -> tuple[Awaitable[object], Callable[[], object]]:
        future: asyncio.Future[None] = asyncio.Future(loop=self.loop)
        return future, partial(_resume, future)

    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> Coroutine[Any, Any, T]:
        notice_fork()
        if asyncio._get_running_loop() is self.loop:
            return self.run_here(steps, cleanup)
        return self._run_from_another_loop(steps, cleanup)

    async def _run_from_another_loop(self, steps: Steps[T], cleanup: Cleanup | None) -> T:
        if self.stopped or self.loop.is_closed():
            self.end()
            return await self.run_here(steps, cleanup)  # which fails without waiting
        if not self.loop.is_running():
            raise LockError("the event loop that took this lease is not running; use the lease in that loop")
        handle = asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self.run_here(steps, cleanup), self.loop)
        )
        return await (asyncio.shield(handle) if cleanup else handle)

    def attach(self, session: Session, on_closed: Callable[[], object]) -> None:
        """A loop closes its async generators last, after the tasks that may still have locks to release."""

        async def keeper() -> AsyncGenerator[None, None]:
            try:
                yield
            finally:
                await self.close()
                on_closed()

        self.session, self._keeper = session, keeper()
        with contextlib.suppress(StopIteration):
            self._keeper.asend(None).send(None)  # its first step makes it known to the loop

    async def close(self) -> None:
        if asyncio._get_running_loop() is not self.loop and not self.loop.is_closed():
            return self.on_loop(self.end)
        try:
            if not self.stopped and not self.loop.is_closed():
                await self.run_here(self.session.close(), self.session.close)
                with anyio.move_on_after(GRACE, shield=True):
                    while self._wires:  # closing a socket takes the loop a turn or two
                        await asyncio.sleep(0)
        finally:
            self.end()


def _resume(future: asyncio.Future[None]) -> None:
    if not future.done():
        try:  # noqa: SIM105 (a tenth of the cost of `suppress`)
            future.set_result(None)
        except RuntimeError:  # its loop has closed
            pass
