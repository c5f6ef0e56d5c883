"""Timers, and operations that run in the background with no thread or task of their own."""

import heapq
import itertools
import logging
import math
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from .clock import now
from .steps import Cleanup, Steps, T, Wakeup

log = logging.getLogger("redislock")
CALLBACK_THREADS = 4


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action


class Runtime(ABC):
    """What operations may use. A driver adds the sleeping and the sockets."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.stopped = False
        self._timers: list[tuple[float, int, Timer]] = []
        self._cancelled = 0
        self._sequence = itertools.count()
        self._callbacks: deque[Callable[[], object]] = deque()
        self._callback_threads = 0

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

    def is_due(self, wakeup: Wakeup) -> bool:
        """Whether an operation goes on without waiting. A stopped runtime has no timers to end a sleep."""
        return wakeup.is_set or (self.stopped and wakeup.deadline < math.inf)

    def park(self, wakeup: Wakeup, waiter: Callable[[], object]) -> Timer | None:
        """Has `waiter` called when the wake-up is set or its deadline comes."""
        wakeup.waiter = waiter
        if wakeup.source:
            wakeup.source.flush()
        return self.call_at(wakeup.deadline, wakeup.set) if wakeup.deadline < math.inf else None

    def spawn(self, steps: Steps[object]) -> None:
        _Background(self, steps).step()

    def race(
        self, runners: Sequence[Steps[T]], enough: Callable[[list[T]], bool], grace: float = 0.0
    ) -> Steps[list[T]]:
        """Runs operations side by side until all have ended, or `grace` after their results are `enough`."""
        results: list[T] = []
        progress, deadline = Wakeup(), math.inf

        def run(steps: Steps[T]) -> Steps[None]:
            results.append((yield from steps))
            progress.set()

        for steps in runners:
            self.spawn(run(steps))
        while len(results) < len(runners) and now() < deadline:
            yield progress.until(deadline)
            if enough(results):
                deadline = min(deadline, now() + grace)
        return list(results)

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


class _Background:
    """Takes an operation's next step whenever what it waits for is set."""

    __slots__ = ("runtime", "steps", "timer", "wakeup")

    def __init__(self, runtime: Runtime, steps: Steps[object]) -> None:
        self.runtime, self.steps = runtime, steps
        self.wakeup: Wakeup | None = None
        self.timer: Timer | None = None

    def step(self) -> None:
        wakeup = self.wakeup
        self.runtime.cancel(self.timer)
        try:
            while not wakeup or self.runtime.is_due(wakeup):
                if wakeup:
                    wakeup.is_set = False
                awaited = self.steps.send(wakeup and wakeup.result)
                assert isinstance(awaited, Wakeup), "a user's function needs `start`, not `spawn`"
                wakeup = self.wakeup = awaited
            self.timer = self.runtime.park(wakeup, self.step)
        except StopIteration:
            pass
        except Exception:
            log.exception("a background operation failed")
