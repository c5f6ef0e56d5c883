"""A loss or a deadlock often ends its process, so an exit gives the history a moment to be written."""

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
    while any(session.history.is_writing for session in open_ones) and now() < deadline:
        time.sleep(0.002)
