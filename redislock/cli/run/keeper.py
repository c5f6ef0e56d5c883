"""A process that kills the job when the wrapper cannot, because it got SIGKILL or SIGSTOP."""

import contextlib
import math
import os
import select
import signal
import struct
from typing import Self

from ...runtime import now

LONGEST_SLEEP = 0.25  # a timed wait does not count the time that the machine is suspended
_ORDER = struct.Struct("qd")  # a process group (0 for none), and when to kill it


def signal_group(group: int, number: int) -> bool:
    """Whether anyone was there to get it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Keeper:
    """It is forked, so make it before the library starts its threads."""

    def __init__(self) -> None:
        orders, self._pipe = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(self._pipe)
                _keep(orders)
            finally:
                os._exit(0)
        os.close(orders)
        os.setpgid(self._pid, self._pid)  # out of reach of what is sent to the wrapper's group
        os.set_blocking(self._pipe, False)

    def kill_at(self, group: int, moment: float) -> None:
        """Replaces the last order. It is carried out early if the wrapper dies."""
        with contextlib.suppress(BrokenPipeError, BlockingIOError):  # the wrapper keeps time too
            os.write(self._pipe, _ORDER.pack(group, moment))

    def stand_down(self) -> None:
        self.kill_at(0, math.inf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        os.close(self._pipe)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _keep(orders: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    group, moment = 0, math.inf
    while True:
        if select.select([orders], [], [], max(0, min(moment - now(), LONGEST_SLEEP)))[0]:
            if not (order := os.read(orders, _ORDER.size)):
                break
            group, moment = _ORDER.unpack(order)
        elif now() >= moment:
            signal_group(group, signal.SIGKILL)
            group, moment = 0, math.inf
    if group:
        signal_group(group, signal.SIGKILL)
