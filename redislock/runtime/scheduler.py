"""Timers, and operations that run in the background with no thread or task of their own.

The one rule for a background step that fails: it is logged, a timer's action is run again a little later,
and `recover` rebuilds whatever the step may have left half done.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import math
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from .clock import now
from .signals import from_signal_handler
from .steps import Cleanup, Steps, T, Wakeup

log = logging.getLogger("redislock")
RETRY_AFTER, LONGEST_RETRY = 0.05, 2.0
Action = Callable[[], object]


class Timer:
    __slots__ = ("action", "retry_after")

    def __init__(self, action: Action) -> None:
        self.action: Action | None = action
        self.retry_after = RETRY_AFTER


class Runtime(ABC):
    """What operations may use. A driver adds the sleeping and the sockets."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.stopped = False
        self.on_recover: Action = lambda: None
        self.ready: deque[Timer] = deque()
        self._is_serving = False  # whoever has the mutex will run what is ready before it lets go
        self._timers: list[tuple[float, int, Timer]] = []
        self._cancelled = 0
        self._sequence = itertools.count()
        self._recovery: Timer | None = None

    @abstractmethod
    def wake_by(self, when: float) -> None:
        """Arranges for `run_timers` to be called no later than `when`."""

    @abstractmethod
    def start(self, steps: Steps[object], cleanup: Cleanup) -> None:
        """Runs an operation that calls a user's function, in a thread or task with the caller's context."""

    def stop(self) -> None:
        """Ends background work. Each sleeping operation gets one more step, in which to fail."""
        self.stopped = True
        timers, self._timers = self._timers, []
        self.ready += [timer for _, _, timer in timers]
        self.serve(lambda: None)

    def soon(self, action: Action) -> None:
        """Not in a caller's thread or task, where a signal could land in it."""
        self.ready.append(Timer(action))
        if not self._is_serving:
            self.serve(lambda: None) if self.stopped else self.wake_by(0)

    def serve(self, action: Action) -> None:
        """For the driver's own threads and callbacks: runs `action`, and then what is ready."""
        if self._is_serving:
            action()
            return
        try:
            self._is_serving = True
            action()
            while self.ready:
                self._fire(self.ready[0])
                self.ready.popleft()
        except BaseException:
            self._is_serving = False
            self.recover()
            raise
        self._is_serving = False

    def recover(self) -> None:
        """After an exception that no code expected."""
        if not (self._recovery and self._recovery.action):
            self._recovery = self.call_at(now() + RETRY_AFTER, self.on_recover)
        self.wake_by(0)

    def after(self, error: BaseException) -> None:
        """A caller's operation has ended with this. Unlike other errors, a handler's can come in mid-step."""
        if isinstance(error, KeyboardInterrupt | MemoryError | RecursionError) or from_signal_handler(error):
            self.recover()

    def call_at(self, when: float, action: Action) -> Timer:
        return self._schedule(when, Timer(action))

    def _schedule(self, when: float, timer: Timer) -> Timer:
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
        """Runs what is due or ready, and says when the next timer is."""
        self.serve(self._take_due)
        return self._timers[0][0] if self._timers else math.inf

    def _take_due(self) -> None:
        moment = now()
        while self._timers and self._timers[0][0] <= moment:
            self.ready.append(self._timers[0][2])
            heapq.heappop(self._timers)

    def _fire(self, timer: Timer) -> None:
        try:
            if timer.action:
                timer.action()
                timer.action = None
        except Exception as error:
            if from_signal_handler(error):
                raise
            if timer.retry_after == RETRY_AFTER:
                log.exception("a background step failed, and will be tried again")
            self._schedule(now() + timer.retry_after, timer)
            timer.retry_after = min(timer.retry_after * 2, LONGEST_RETRY)
            if timer.retry_after < LONGEST_RETRY:
                self.recover()

    def is_due(self, wakeup: Wakeup) -> bool:
        """Whether an operation goes on without waiting. A stopped runtime has no timers to end a sleep."""
        return wakeup.is_set or (self.stopped and wakeup.deadline < math.inf)

    def park(self, wakeup: Wakeup, waiter: Action) -> Timer | None:
        """Has `waiter` called when the wake-up is set or its deadline comes."""
        wakeup.waiter = waiter
        if wakeup.source:
            wakeup.source.flush()
        return self.call_at(wakeup.deadline, wakeup.set) if wakeup.deadline < math.inf else None

    def spawn(self, steps: Steps[object]) -> None:
        _Background(self, steps).wake()

    def race(
        self, runners: Sequence[Steps[T]], enough: Callable[[list[T]], bool], grace: float = 0.0
    ) -> Steps[list[T]]:
        """Runs operations side by side until all have ended, or `grace` after their results are `enough`."""
        results: list[T] = []
        progress, deadline, running = Wakeup(), math.inf, len(runners)

        def run(steps: Steps[T]) -> Steps[None]:
            nonlocal running
            try:
                results.append((yield from steps))
            finally:
                running -= 1
                progress.set()

        for steps in runners:
            self.spawn(run(steps))
        while running and now() < deadline and not (self.stopped and deadline < math.inf):
            yield progress.until(deadline)
            if enough(results):
                deadline = min(deadline, now() + grace)
        return list(results)


class _Background:
    """Takes an operation's next step whenever what it waits for is set."""

    __slots__ = ("runtime", "steps", "timer", "wakeup")

    def __init__(self, runtime: Runtime, steps: Steps[object]) -> None:
        self.runtime, self.steps = runtime, steps
        self.wakeup: Wakeup | None = None
        self.timer: Timer | None = None

    def wake(self) -> None:
        self.runtime.soon(self._step)

    def _step(self) -> None:
        """Run again after an exception, it finds its generator finished."""
        wakeup = self.wakeup
        self.runtime.cancel(self.timer)
        try:
            while not wakeup or self.runtime.is_due(wakeup):
                if wakeup:
                    wakeup.is_set = False
                awaited = self.steps.send(wakeup and wakeup.result)
                assert isinstance(awaited, Wakeup), "a user's function needs `start`, not `spawn`"
                wakeup = self.wakeup = awaited
        except StopIteration:
            return
        except BaseException:
            self.steps.close()
            self.wakeup = None
            raise
        self.timer = self.runtime.park(wakeup, self.wake)
