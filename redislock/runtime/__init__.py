"""Operations, wake-ups, timers and the clock. This layer knows neither Redis nor locks."""

from .clock import now
from .scheduler import Runtime, Timer, log
from .steps import Cleanup, Invoke, Source, Steps, T, Wakeup, backoff, invoke, sleep

__all__ = [
    "Cleanup", "Invoke", "Runtime", "Source", "Steps", "T", "Timer", "Wakeup", "backoff", "invoke", "log",
    "now", "sleep",
]  # fmt: skip
