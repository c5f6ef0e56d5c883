"""How an operation waits without doing any I/O itself.

An operation is a generator. It yields a `Wakeup` or an `Invoke`, and is sent the result. A driver takes each
step under `Runtime.mutex`, so an operation reads as if there were one thread: other code runs only at a
`yield`. If the caller is cancelled or interrupted, the driver closes the generator.
"""

import math
import random
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeVar, final

from .clock import now

T = TypeVar("T")


class Source(Protocol):
    """A connection on which an operation expects its answer."""

    def flush(self) -> None:
        """Sends what is waiting, and reads what comes."""

    def post(self) -> None:
        """As `flush`, where nobody waits for the answer. It may lie unread for some milliseconds."""


class Wakeup:
    """Resumes one operation, when it is set or at a deadline. It may be set before the wait begins."""

    __slots__ = ("deadline", "is_set", "result", "source", "waiter")

    def __init__(self) -> None:
        self.is_set = False
        self.deadline = math.inf
        self.result: Any = None
        self.source: Source | None = None
        self.waiter: Callable[[], object] | None = None

    def until(self, deadline: float, source: Source | None = None) -> "Wakeup":
        self.deadline, self.source = deadline, source
        return self

    def set(self) -> None:
        self.is_set = True
        if self.waiter:
            self.waiter()  # it runs nothing itself, and does no harm twice
            self.waiter = None


@final
class Invoke(NamedTuple):
    """Calls a user's function outside the mutex. The result is a pair: its value, and its exception."""

    function: Callable[[], object]


Steps = Generator[Wakeup | Invoke, Any, T]
Cleanup = Callable[[], Steps[None]]  # what a driver runs after an operation that raised or was closed


def invoke(function: Callable[[], T]) -> Steps[T]:
    value: T
    value, error = yield Invoke(function)
    if error:
        raise error
    return value


def sleep(duration: float) -> Wakeup:
    return Wakeup().until(now() + duration)


def backoff(tries: int, longest: float) -> float:
    """A pause that grows from a few milliseconds, with jitter so that clients fall out of step."""
    return min(0.004 * 1.6 ** min(tries, 20), longest) * random.uniform(0.5, 1)
