"""Runs an async caller's operation in its own task. asyncio and trio differ only in how they wait."""

import inspect
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

import anyio

from ..locks.session import Session
from ..runtime import Cleanup, Invoke, Steps, T, Timer, Wakeup, log
from .base import Driver


class Body(Protocol):
    """The inside of an `async with`."""

    def cancel(self, reason: str) -> None: ...
    def leave(self, error: BaseException | None) -> bool:
        """Says whether `error` is our cancellation, and nobody else's."""


class AsyncDriver(Driver):
    session: Session
    body: Callable[[Any], Body]  # given the task

    @abstractmethod
    def current_task(self) -> object:
        """The caller's, if it runs on this driver's loop."""

    @abstractmethod
    def on_loop(self, action: Callable[[], object]) -> None:
        """From any thread. It does nothing once the loop has ended."""

    @abstractmethod
    def run(self, steps: Steps[T], cleanup: Cleanup | None = None) -> Coroutine[Any, Any, T]:
        """From any event loop."""

    @abstractmethod
    def attach(self, session: Session, on_closed: Callable[[], object]) -> None:
        """Has the session closed as the loop ends."""

    @abstractmethod
    async def close(self) -> None: ...
    @abstractmethod
    def _signal(self) -> tuple[Awaitable[object], Callable[[], object]]:
        """Something to await, and what ends that wait."""

    @abstractmethod
    def _start_task(self, function: Callable[[], Coroutine[Any, Any, object]]) -> None: ...

    def start(self, steps: Steps[object], cleanup: Cleanup) -> None:
        self._start_task(lambda: self.run_here(steps, cleanup))

    def notify(self, callback: Callable[[], object], is_async: bool) -> None:
        def finish(outcome: object) -> None:
            if inspect.isawaitable(outcome):
                self.on_loop(lambda: self._start_task(lambda: _logging_errors(outcome)))

        # A plain function may block, and the loop has other work.
        (self.on_loop if is_async else self.in_thread)(lambda: finish(callback()))

    def end(self) -> None:
        """Stops at once, for a loop that cannot be waited on."""
        with self.mutex:
            if not self.stopped:
                self.session.shut_down("its client was closed, or its event loop has ended")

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
                        signal, resume = self._signal()
                        timer = self.park(wakeup, resume)
                if type(awaited) is Invoke:
                    result = await _invoke(awaited.function)
                else:
                    await signal
        except GeneratorExit:  # its loop has gone, so nothing can be awaited
            raise
        except BaseException as error:
            try:
                await self._unwind(steps, timer, cleanup, error)
            except GeneratorExit:
                raise
            except BaseException as interruption:
                await self._unwind(steps, timer, cleanup, interruption)
                raise
            raise

    async def _unwind(
        self, steps: Steps[object], timer: Timer | None, cleanup: Cleanup | None, error: BaseException
    ) -> None:
        with self.mutex:
            self.after(error)
            self.cancel(timer)
            steps.close()
        if cleanup:
            with anyio.CancelScope(shield=True):  # anyio and trio would cancel every later wait too
                await self.run_here(cleanup())


async def _invoke(function: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        value = function()
        return (await value) if inspect.isawaitable(value) else value, None
    except Exception as error:
        return None, error


async def _logging_errors(outcome: Awaitable[object]) -> None:
    try:
        await outcome
    except Exception:
        log.exception("a callback raised")
