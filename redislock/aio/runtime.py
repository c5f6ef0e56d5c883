"""Runs core on an event loop. Operations advance in callbacks, and a caller only awaits the result."""

import asyncio
import contextlib
import contextvars
import inspect
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

import anyio

from ..core.clock import now
from ..core.release import GRACE
from ..core.runtime import Operation, Peer, Runtime, Steps, log
from ..core.settings import Endpoint
from ..errors import LockError
from .wire import TransportWire

T = TypeVar("T")


class InCaller(Operation):
    """Takes each step in the caller's task, so that nothing happens between the last and the return."""

    __slots__ = ("error", "future", "result")

    future: asyncio.Future[None]

    def wake(self) -> None:
        runtime: Any = self.runtime
        if runtime.answered is not None:
            runtime.answered.append(self.future)
        elif not self.future.done() and not runtime.loop.is_closed():
            self.future.set_result(None)

    def ended(self, result: Any, error: Exception | None) -> None:
        self.awaited, self.result, self.error = None, result, error


class Unstoppable(InCaller):
    """Takes its steps in callbacks, and so goes on when its caller is cancelled."""

    __slots__ = ()

    def wake(self) -> None:
        self.step()
        if not self.awaited:
            InCaller.wake(self)


class LoopRuntime(Runtime):
    # Both are set by loops.py.
    shut_down: Callable[[str], None]
    keeper: AsyncGenerator[None, None]

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self.wires: set[TransportWire] = set()
        self.answered: list[asyncio.Future[None]] | None = None  # while replies are being read
        self._wakes_at = math.inf
        self._handle: asyncio.TimerHandle | None = None
        self._context = contextvars.Context()  # so that we keep no caller's variables alive
        self._callback_tasks: set[asyncio.Task[None]] = set()

    def connect(self, endpoint: Endpoint, peer: Peer, listens: bool = False) -> TransportWire:
        return TransportWire(self, endpoint, peer)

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

    def end(self) -> None:
        """Stops at once, for a loop that cannot be waited on."""
        with self.mutex:
            if not self.stopped:
                self.shut_down("its client was closed, or its event loop has ended")

    def descriptors(self) -> list[int]:
        sockets = [wire.transport.get_extra_info("socket") for wire in self.wires if wire.transport]
        return [each.fileno() for each in sockets if each]

    def deliver(self, peer: Peer, replies: list[Any]) -> None:
        """Gives replies to core, and resumes their tasks now: the next turn of the loop would cost a poll."""
        answered: list[Any] = []
        with self.mutex:
            self.answered = answered
            try:
                peer.received(replies)
            finally:
                self.answered = None
        for future in answered:
            if not future.done():
                callbacks = future._callbacks or ()
                for callback, _ in callbacks:
                    future.remove_done_callback(callback)
                future.set_result(None)
                for callback, context in callbacks:
                    context.run(callback, future)

    def soon(self, action: Callable[..., object], *arguments: object) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(action, *arguments, context=self._context)

    def notify(self, callback: Callable[[Any], object], argument: object) -> None:
        if inspect.iscoroutinefunction(callback):
            self.soon(lambda: self._start_callback(callback(argument)))
        else:  # it may block, and the loop is what renews
            self.in_thread(lambda: self.soon(self._start_callback, callback(argument)))

    def _start_callback(self, outcome: object) -> None:
        async def finish(awaitable: Awaitable[object]) -> None:
            try:
                await awaitable
            except Exception:
                log.exception("a callback raised")

        if inspect.isawaitable(outcome):
            task = self.loop.create_task(finish(outcome))
            self._callback_tasks.add(task)
            task.add_done_callback(self._callback_tasks.discard)

    def run(self, steps: Steps[T], finish: bool = False, loop: object = None) -> Awaitable[T]:
        """Cancellation stops the operation, or with `finish` only stops the wait for it."""
        if (loop or asyncio.get_running_loop()) is self.loop:
            return self.run_here(steps, finish)
        return self._run_from_another_loop(steps, finish)

    async def run_here(self, steps: Steps[T], finish: bool = False) -> T:
        loop = self.loop
        operation = (Unstoppable if finish else InCaller)(self, steps)
        with self.mutex:
            operation.step()
        while operation.awaited:
            operation.future = asyncio.Future(loop=loop)
            try:
                await operation.future
            except asyncio.CancelledError:
                if not finish:
                    with self.mutex:
                        operation.stop()
                elif operation.awaited:
                    # Give it a moment: the loop may be about to end. anyio would cancel this wait too.
                    operation.future = loop.create_future()
                    with anyio.move_on_after(GRACE, shield=True):
                        await operation.future
                raise
            if not finish:
                with self.mutex:
                    operation.step()
        if operation.error:
            raise operation.error
        result: T = operation.result
        return result

    async def _run_from_another_loop(self, steps: Steps[T], finish: bool) -> T:
        if not self.stopped and not self.loop.is_closed():
            if not self.loop.is_running():
                raise LockError(
                    "the event loop that took this lease is not running; use the lease in that loop"
                )
            handle = asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self.run_here(steps, finish), self.loop)
            )
            return await (asyncio.shield(handle) if finish else handle)
        self.end()
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        raise AssertionError("an operation of a closed client tried to wait")

    async def sockets_closed(self) -> None:
        """Waits until the sockets are really closed, which takes the loop a turn or two."""
        with anyio.move_on_after(GRACE, shield=True):
            while self.wires:
                await asyncio.sleep(0)
