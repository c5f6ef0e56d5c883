"""Operations, wake-ups, timers and the clock. This layer knows neither Redis nor locks."""

from .clock import now
from .process import notice_fork, on_fork
from .scheduler import Runtime, Timer, log
from .signals import from_signal_handler, latest_death, watch
from .steps import Cleanup, Invoke, Source, Steps, T, Wakeup, backoff, invoke, sleep

__all__ = [
    "Cleanup", "Invoke", "Runtime", "Source", "Steps", "T", "Timer", "Wakeup", "backoff",
    "from_signal_handler", "invoke", "latest_death", "log", "notice_fork", "now", "on_fork", "sleep", "watch",
]  # fmt: skip
