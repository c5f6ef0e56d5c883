"""What a background thread sleeps on. Any thread may ring it, and only that one waits for it.

It is opened before its thread first looks for work, and rung and closed under the driver's mutex.
"""

import os
import sys
import threading
from os import close, read, write  # the real ones, even if green threads are patched in later

from .base import readiness


class Alarm:
    """A bare lock, and not an Event, whose Python code a signal could leave locked."""

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        lock.acquire()

    def open(self) -> None: ...
    def close(self) -> None: ...
    def ring(self) -> None:
        if self._lock.locked():
            self._lock.release()

    def wait(self, seconds: float) -> bool:
        return self._lock.acquire(timeout=seconds)


class PipeAlarm(Alarm):
    """From Python 3.13, a thread that waits for a lock links its stack into a table of the interpreter's.

    A child that is forked without Python's hooks, as by uWSGI, keeps that link, frees the stack, and crashes.
    """

    def __init__(self) -> None:
        self._open_in = 0  # a pid: in a child, these descriptors may stand for something else

    def open(self) -> None:
        self._source, self._sink = os.pipe()
        self._is_readable, self._open_in = readiness(self._source), os.getpid()

    def close(self) -> None:
        if self._open_in == os.getpid():
            self._open_in = 0
            close(self._source)
            close(self._sink)

    def ring(self) -> None:
        if self._open_in == os.getpid():
            write(self._sink, b".")

    def wait(self, seconds: float) -> bool:
        return bool(self._is_readable(seconds * 1000) and read(self._source, 4096))


def new_alarm(lock: threading.Lock) -> Alarm:
    """`lock` is a new one, of the kind that the driver's threads use. A green one is in no such table."""
    is_linked = sys.version_info >= (3, 13) and type(lock).__module__ == "_thread"
    return PipeAlarm() if is_linked and hasattr(os, "fork") else Alarm(lock)
