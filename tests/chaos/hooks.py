"""Lets a worker fork as uWSGI does: the library's fork hooks do not run.

The interpreter's own still do. Without them the child of a process with busy threads can hang on the GIL,
whatever the library does.
"""

import os
import sys

_muted = False


def install():
    """Call it before the library is imported."""
    assert "redislock" not in sys.modules
    register = os.register_at_fork

    def register_at_fork(**hooks):
        if sys._getframe(1).f_globals["__name__"].partition(".")[0] == "redislock":
            hooks = {when: lambda hook=hook: _muted or hook() for when, hook in hooks.items()}
        register(**hooks)

    os.register_at_fork = register_at_fork


def fork(with_hooks):
    global _muted
    _muted = not with_hooks
    try:
        return os.fork()
    finally:
        _muted = False
