"""Runs operations on an asyncio event loop. A caller's task steps its own, and callbacks do the rest."""

import asyncio
import contextlib
import contextvars
import inspect
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import anyio

from ..errors import LockError
from ..locks.cleanup import GRACE
from ..locks.session import Session
from ..runtime import Cleanup, Invoke, Steps, T, Timer, Wakeup, log, now
from ..transport import Endpoint, Peer
from .base import Driver
from .loop_wire import TransportWire


class LoopDriver(Driver):
    most_connections = 1

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self._wires: set[TransportWire] = set()
        self._wakes_at = math.inf
        self._handle: asyncio.TimerHandle | None = None
        self._context = contextvars.Context()  # so that we keep no caller's variables alive
        self._tasks: set[asyncio.Task[object]] = set()

    def connect(self, endpoint: Endpoint, peer: Peer, listens: bool = False) -> TransportWire:
        return TransportWire(self, self.loop, self._wires, endpoint, peer)

    def wake_by(self, when: float) -> None:
        if when < self._wakes_at and not self.loop.is_closed():
            if self._handle:
                self._handle.cancel()
            self._wakes_at = when
            self._handle = self.loop.call_later(max(0, when - now()), self._wake, context=self._context)

    def _wake(self) -> None:
        with self.mutex:
            self._wakes_at = 0.0
            when = self.run_timers()
            self._wakes_at = math.inf
            self.wake_by(when)

    def stop(self) -> None:
        super().stop()
        if self._handle:
            self._handle.cancel()

    def descriptors(self) -> list[int]:
        sockets = [wire.transport.get_extra_info("socket") for wire in self._wires if wire.transport]
        return [each.fileno() for each in sockets if each]

    def soon(self, action: Callable[..., object], *arguments: object) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(action, *arguments, context=self._context)

    def notify(self, callback: Callable[[], object], is_async: bool) -> None:
        if is_async:
            self.soon(lambda: self._await_callback(callback()))
        else:  # it may block, and the loop is what renews
            self.in_thread(lambda: self.soon(self._await_callback, callback()))

    def _await_callback(self, outcome: object) -> None:
        async def finish(awaitable: Awaitable[object]) -> None:
            try:
                await awaitable
            except Exception:
                log.exception("a callback raised")

        if inspect.isawaitable(outcome):
            self._keep(self.loop.create_task(finish(outcome)))

    def start(self, steps: Steps[object], cleanup: Cleanup) -> None:
        self._keep(self.loop.create_task(self.run_here(steps, cleanup), name="redislock-refresh"))

    def _keep(self, task: asyncio.Task[object]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> Coroutine[Any, Any, T]:
        """From any event loop."""
        if asyncio.get_running_loop() is self.loop:
            return self.run_here(steps, cleanup)
        return self._run_from_another_loop(steps, cleanup)

    async def run_here(self, steps: Steps[T], cleanup: Cleanup | None = None) -> T:
        """Each step is taken in the caller's task, so nothing happens between the last and the return."""
        wakeup: Wakeup | None = None
        timer: Timer | None = None
        result: object = None
        try:
            while True:
                with self.mutex:
                    if wakeup:
                        result, wakeup.is_set, wakeup = wakeup.result, False, None
                        if timer:
                            self.cancel(timer)
                    try:
                        awaited = steps.send(result)
                    except StopIteration as end:
                        value: T = end.value
                        return value
                    if type(awaited) is not Invoke:
                        wakeup = awaited
                        if wakeup.is_set or (self.stopped and self.is_due(wakeup)):
                            continue
                        future: asyncio.Future[None] = asyncio.Future(loop=self.loop)
                        timer = self.park(wakeup, partial(_resume, future))
                if type(awaited) is Invoke:
                    result = await _invoke(awaited.function)
                else:
                    await future
        except BaseException as error:
            with self.mutex:
                if wakeup:
                    wakeup.waiter = None
                self.cancel(timer)
                steps.close()
            if cleanup and not isinstance(error, GeneratorExit):
                with anyio.CancelScope(shield=True):  # anyio would cancel every later wait too
                    await self.run_here(cleanup())
            raise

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

    def close_with_loop(self, session: Session, on_closed: Callable[[], object]) -> None:
        """A loop closes its async generators last, after the tasks that may still have locks to release."""

        async def keeper() -> AsyncGenerator[None, None]:
            try:
                yield
            finally:
                await self.close()
                on_closed()

        self._session, self._keeper = session, keeper()
        with contextlib.suppress(StopIteration):
            self._keeper.asend(None).send(None)  # its first step makes it known to the loop

    async def close(self) -> None:
        """From any event loop."""
        if asyncio.get_running_loop() is not self.loop and not self.loop.is_closed():
            return self.soon(self.end)
        try:
            if not self.stopped and not self.loop.is_closed():
                await self.run_here(self._session.close(), self._session.close)
                with anyio.move_on_after(GRACE, shield=True):
                    while self._wires:  # closing a socket takes the loop a turn or two
                        await asyncio.sleep(0)
        finally:
            self.end()

    def end(self) -> None:
        """Stops at once, for a loop that cannot be waited on."""
        with self.mutex:
            if not self.stopped:
                self._session.shut_down("its client was closed, or its event loop has ended")


def _resume(future: asyncio.Future[None]) -> None:
    try:  # noqa: SIM105 (a tenth of the cost of `suppress`)
        future.set_result(None)
    except (asyncio.InvalidStateError, RuntimeError):  # its task was cancelled, or its loop has closed
        pass


async def _invoke(function: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        value = function()
        return (await value) if inspect.isawaitable(value) else value, None
    except Exception as error:
        return None, error
