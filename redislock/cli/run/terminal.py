"""The controlling terminal, which only its foreground process group may read."""

import contextlib
import os
import signal


class Terminal:
    def __init__(self) -> None:
        self._descriptor = -1  # as under cron: then nobody is in the foreground
        with contextlib.suppress(OSError):
            self._descriptor = os.open("/dev/tty", os.O_RDWR)

    def belongs_to(self, group: int) -> bool:
        try:
            return os.tcgetpgrp(self._descriptor) == group
        except OSError:
            return False

    @property
    def is_ours(self) -> bool:
        return self.belongs_to(os.getpgrp())

    def give_to(self, group: int) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})  # or asking would stop us
        with contextlib.suppress(OSError):  # it has hung up, or the group has gone
            os.tcsetpgrp(self._descriptor, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def end_as_interrupted(self, whom: int) -> None:
        """In the foreground, dies of SIGINT (with 0, as a group): a shell leaves its script only for that."""
        if self.is_ours:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.kill(whom, signal.SIGINT)
