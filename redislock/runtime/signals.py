"""The one rule for an exception that can arrive at any instruction, as a signal handler's does.

1. It always reaches the caller. Code that handles errors first asks `from_signal_handler`, and a caller's
   thread never runs background work.
2. The driver closes the operation, drops a connection that it was using, and runs the call's cleanup. That
   needs nothing from the operation and may run twice, so a signal during a cleanup is no different.
3. The session rebuilds whatever it derives from its claims (`Runtime.recover`).
4. A `with` statement can end without one line of `__exit__` having run. api/statements.py notices that.
"""

import itertools
import traceback
import weakref
from functools import partial

from .steps import T

# The latest reference from `watch` whose object has died. Its callback runs no Python, to lose no signal.
latest_death: list[object] = [None]
_note_death = partial(latest_death.__setitem__, 0)


def from_signal_handler(error: BaseException) -> bool:
    """A handler is the one function that is called with the frame which it has interrupted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, called in itertools.pairwise(frames):
        for value in list(called.f_locals.values()):
            if value is interrupted or (type(value) is tuple and any(each is interrupted for each in value)):
                return True
    return False


def watch(thing: T) -> "weakref.ref[T]":
    """As a rule the reference is dropped first. If its object dies first, `latest_death` changes."""
    return weakref.ref(thing, _note_death)
