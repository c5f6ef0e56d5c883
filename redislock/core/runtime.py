"""How core runs without doing I/O.

An operation is a generator. It yields a `Call` to wait for a reply, or a `Bell` to wait for an event or
a time. A driver supplies sockets and a way to sleep. It enters core only under `Runtime.mutex`, so
core reads as if it had one thread, and other code can run only at a `yield`.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import math
import os
import random
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Sequence, Sized
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .calls import Call, Failure
from .clock import now

if TYPE_CHECKING:
    from .settings import Endpoint

log = logging.getLogger("redislock")
T = TypeVar("T")
CALLBACK_THREADS = 4


class Bell:
    """Wakes one operation. A ring before the wait is not lost."""

    __slots__ = ("deadline", "rung", "source", "waiter")

    def __init__(self) -> None:
        self.rung = False
        self.waiter: Callable[[], object] | None = None

    def until(self, deadline: float = math.inf, source: Wire | None = None) -> Bell:
        """`source` is where the news will come from, if no other caller expects anything from there."""
        self.deadline, self.source = deadline, source
        return self

    def ring(self) -> None:
        self.rung = True
        waiter, self.waiter = self.waiter, None
        if waiter:
            waiter()


Steps = Generator[Call | Bell, None, T]


def sleep(duration: float) -> Bell:
    return Bell().until(now() + duration)


def backoff(tries: int, longest: float) -> float:
    """A pause that grows from a few milliseconds, with jitter so that clients fall out of step."""
    return min(0.004 * 1.6 ** min(tries, 20), longest) * random.uniform(0.5, 1)


class Wire(Protocol):
    """One connection, from its first attempt to its end. It never calls its peer after `close`."""

    def flush(self) -> None:
        """Soon, send what `peer.take()` gives."""

    def close(self) -> None: ...


class Peer(Protocol):
    """The core end of a wire."""

    @property
    def queue(self) -> Sized:
        """What waits to be sent."""

    def connected(self) -> None: ...
    def take(self) -> tuple[bytes, int]:
        """The next bytes to send (none if nothing waits), and how many replies they are owed."""

    def received(self, replies: Sequence[Any]) -> None: ...
    def failed(self, failure: Failure) -> None: ...


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action


class Operation:
    """Runs a generator from callbacks, with no thread or task of its own."""

    __slots__ = ("awaited", "runtime", "steps", "timer")

    def __init__(self, runtime: Runtime, steps: Steps[Any]) -> None:
        self.runtime, self.steps = runtime, steps
        self.awaited: Call | Bell | None = None
        self.timer: Timer | None = None

    def step(self) -> None:
        while True:
            if type(self.awaited) is Bell:
                self.awaited.rung = False
                self.runtime.cancel(self.timer)
            try:
                awaited = self.awaited = next(self.steps)
            except StopIteration as end:
                return self.ended(end.value, None)
            except Exception as error:
                return self.ended(None, error)
            if isinstance(awaited, Call):
                awaited.waiter = self.wake
                if not awaited.pending:
                    awaited.node.link_for(awaited).submit(awaited)
                return None
            if not awaited.rung and not (self.runtime.stopped and awaited.deadline < math.inf):
                awaited.waiter = self.wake
                if awaited.deadline < math.inf:
                    self.timer = self.runtime.call_at(awaited.deadline, awaited.ring)
                return None

    wake = step

    def ended(self, result: Any, error: Exception | None) -> None:
        if error:
            log.error("a background operation failed", exc_info=error)

    def stop(self) -> None:
        """Takes no further step. A call already submitted still goes out, in its order."""
        if self.awaited:
            self.awaited.waiter = None
        self.runtime.cancel(self.timer)
        self.steps.close()


class Runtime(ABC):
    """Timers and background operations, over what a driver provides."""

    lanes = 1  # the most links of one kind to one node

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.stopped = False
        self._timers: list[tuple[float, int, Timer]] = []
        self._cancelled = 0
        self._sequence = itertools.count()
        self._callbacks: deque[Callable[[], object]] = deque()
        self._callback_threads = 0

    @abstractmethod
    def connect(self, endpoint: Endpoint, peer: Peer, listens: bool = False) -> Wire:
        """Starts to connect. A wire that `listens` sends once, and then only receives."""

    @abstractmethod
    def run(self, steps: Steps[Any], finish: bool = False) -> Any:
        """Gives an operation's result, or an awaitable of it. With `finish`, it outlasts its caller."""

    @abstractmethod
    def wake_by(self, when: float) -> None:
        """Arranges for `run_timers` to be called no later than `when`."""

    @abstractmethod
    def notify(self, callback: Callable[[Any], object], argument: object) -> None:
        """Runs a user's callback where it cannot hold up renewal. Any thread may call this."""

    def after_fork(self) -> None:
        """In the child: lets go of the sockets without a shutdown, which would cut off the parent too."""
        self.mutex, self.stopped = threading.RLock(), True
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in self.descriptors():
            if descriptor >= 0:
                os.dup2(nothing, descriptor, inheritable=False)  # their objects still mean to close them
        os.close(nothing)

    @abstractmethod
    def descriptors(self) -> list[int]:
        """Those of the open sockets."""

    def stop(self) -> None:
        """Ends background work. Each sleeping operation gets one more step, in which to fail."""
        self.stopped = True
        timers, self._timers = self._timers, []
        for _, _, timer in timers:
            self._fire(timer)

    def call_at(self, when: float, action: Callable[[], object]) -> Timer:
        timer = Timer(action)
        if not self.stopped:
            heapq.heappush(self._timers, (when, next(self._sequence), timer))
            self.wake_by(when)
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer and timer.action:
            timer.action = None
            self._cancelled += 1
            if self._cancelled > 100 + len(self._timers) // 2:
                self._timers = sorted(entry for entry in self._timers if entry[2].action)
                self._cancelled = 0

    def run_timers(self) -> float:
        """Fires what is due, and says when the next timer is."""
        moment = now()
        while self._timers and self._timers[0][0] <= moment:
            self._fire(heapq.heappop(self._timers)[2])
        return self._timers[0][0] if self._timers else math.inf

    def _fire(self, timer: Timer) -> None:
        action, timer.action = timer.action, None
        try:
            if action:
                action()
        except Exception:
            log.exception("a timer failed")

    def spawn(self, steps: Steps[Any]) -> Operation:
        operation = Operation(self, steps)
        operation.step()
        return operation

    def in_thread(self, callback: Callable[[], object]) -> None:
        """Runs a callback on one of a few threads, which last only while callbacks wait."""
        with self.mutex:
            self._callbacks.append(callback)
            if self._callback_threads < CALLBACK_THREADS:
                threading.Thread(target=self._run_callbacks, name="redislock-callback", daemon=True).start()
                self._callback_threads += 1

    def _run_callbacks(self) -> None:
        while True:
            with self.mutex:
                if not self._callbacks:
                    self._callback_threads -= 1
                    return
                callback = self._callbacks.popleft()
            try:
                callback()
            except BaseException:
                log.exception("a callback raised")


def race(
    runtime: Runtime, runners: Sequence[Steps[T]], enough: Callable[[list[T]], bool], grace: float = 0.0
) -> Steps[list[T]]:
    """Runs operations side by side until all have ended, or `grace` after their results are `enough`.

    The rest carry on in the background.
    """
    results: list[T] = []
    bell, deadline = Bell(), math.inf

    def run(steps: Steps[T]) -> Steps[None]:
        results.append((yield from steps))
        bell.ring()

    for steps in runners:
        runtime.spawn(run(steps))
    while len(results) < len(runners) and now() < deadline:
        yield bell.until(deadline)
        if enough(results):
            deadline = min(deadline, now() + grace)
    return list(results)
