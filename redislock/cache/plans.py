"""Operations with a user's function in the middle, written once for sync and async.

A plan is a generator that yields orders, and is sent each one's result or thrown its exception. Unlike an
operation it runs outside the mutex, and must take that to change what it shares with other callers.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from ..core.runtime import Steps

T = TypeVar("T")


class Finish(NamedTuple):
    """An operation that must reach its end, even if the caller is cancelled."""

    steps: Steps[Any]


class Background(NamedTuple):
    plan: "Plan[Any]"


class Invoke(NamedTuple):
    """A call of the user's function."""

    function: Callable[[], Any]


Plan = Generator[Steps[Any] | Finish | Background | Invoke, Any, T]
_tasks: set[asyncio.Task[Any]] = set()


def carry_out(runtime: Any, plan: Plan[T]) -> T:
    resume: Callable[[Any], Any] = plan.send
    outcome: Any = None
    while True:
        try:
            order = resume(outcome)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, outcome = plan.send, None
            if isinstance(order, Invoke):
                outcome = order.function()
                if inspect.iscoroutine(outcome):
                    outcome.close()
                    raise TypeError("the function returned a coroutine; use the Async classes for async code")
            elif isinstance(order, Background):
                arguments = carry_out, runtime, order.plan
                run = contextvars.copy_context().run
                threading.Thread(target=run, args=arguments, name="redislock-refresh", daemon=True).start()
            else:
                outcome = runtime.run(order.steps if isinstance(order, Finish) else order)
        except BaseException as error:
            resume, outcome = plan.throw, error


async def carry_out_async(runtime: Any, plan: Plan[T]) -> T:
    resume: Callable[[Any], Any] = plan.send
    outcome: Any = None
    while True:
        try:
            order = resume(outcome)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, outcome = plan.send, None
            if isinstance(order, Invoke):
                outcome = order.function()
                if inspect.isawaitable(outcome):
                    outcome = await outcome
            elif isinstance(order, Background):
                task = asyncio.create_task(carry_out_async(runtime, order.plan), name="redislock-refresh")
                _tasks.add(task)
                task.add_done_callback(_tasks.discard)
            elif isinstance(order, Finish):
                outcome = await runtime.run(order.steps, finish=True)
            else:
                outcome = await runtime.run(order)
        except BaseException as error:
            resume, outcome = plan.throw, error
