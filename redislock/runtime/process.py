"""The one rule for "am I still in the process, thread or greenlet that made this".

A fork is noticed by its pid, because uWSGI and others fork without running Python's hooks. Threads are told
apart by `threading.get_ident`, looked up at each use: gevent and eventlet replace it, perhaps after import.
"""

import os
import threading
from collections.abc import Callable

_pid = os.getpid()
_noticing: dict[int, threading.RLock] = {}  # by pid, because the parent may have held its own at the fork
_after_fork: list[Callable[[], None]] = []


def on_fork(action: Callable[[], None]) -> None:
    """`action` runs in each child before `notice_fork` returns there. If interrupted, it runs again."""
    _after_fork.append(action)


def notice_fork() -> None:
    """Every way into the library calls this first."""
    global _pid
    if (pid := os.getpid()) != _pid:
        with _noticing.setdefault(pid, threading.RLock()):
            if pid != _pid:
                for action in _after_fork:
                    action()
                _pid = pid


def _in_child() -> None:
    global _pid
    _pid = 0  # in a new pid namespace, a child can have its parent's
    _noticing.clear()
    notice_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
