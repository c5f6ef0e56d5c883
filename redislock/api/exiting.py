"""An exit leaves a moment for unconfirmed releases, and for the history: a loss often ends its process."""

import atexit
import time

from ..locks.cleanup import GRACE
from ..runtime import notice_fork, now
from .deadlocks import sessions


@atexit.register
def _linger() -> None:
    notice_fork()
    deadline, open_ones = now() + GRACE, [each for each in list(sessions) if not each.closed]
    for session in open_ones:
        if session.history.has_noted and session.runtime.mutex.acquire(timeout=GRACE):
            try:
                session.history.hurry()
            finally:
                session.runtime.mutex.release()
    while any(each.history.is_writing or each.cleanup.unconfirmed for each in open_ones) and now() < deadline:
        time.sleep(0.002)
