"""The command and whatever it starts: one process group."""

import contextlib
import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable

from .. import exits
from .keeper import Keeper, signal_group
from .terminal import Terminal

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda _option, _value: 0


class CannotStart(Exception):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program!r}: {error.strerror}")
        self.status = exits.NOT_FOUND if isinstance(error, FileNotFoundError) else exits.NOT_EXECUTABLE


def _callers_environment() -> dict[str, str]:
    """In the C locale, as under cron, Python sets LC_CTYPE as it starts. Linux remembers what was there."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as original:
        entries = (entry.partition("=") for entry in os.fsdecode(original.read()).split("\0"))
        environment.pop("LC_CTYPE", None)
        environment.update((name, value) for name, _, value in entries if name == "LC_CTYPE")
    return environment


def _spawn(
    command: list[str], environment: dict[str, str], prepare: Callable[[], None]
) -> subprocess.Popen[bytes]:
    """As execvp, and so flock: an executable file that the system cannot run is a script for sh."""

    def attempt(program: str, words: list[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words, executable=program, env=environment, close_fds=False, process_group=0, preexec_fn=prepare
        )

    # Popen's own search would pass over such a script, and run a later program of the same name.
    program = shutil.which(command[0]) or command[0]
    try:
        return attempt(program, command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return attempt("/bin/sh", ["/bin/sh", "--", program, *command[1:]])


class Job:
    def __init__(self, command: list[str], keeper: Keeper, terminal: Terminal) -> None:
        self._command, self._keeper, self._terminal = command, keeper, terminal
        self._group = 0
        self._ended_in_foreground = False

    def start(self, variables: dict[str, str], kill_at: float) -> None:
        """Call it in the main thread: the parent-death signal comes when the forking thread ends."""
        wrapper, in_foreground = os.getpid(), self._may_have_terminal()

        def prepare() -> None:
            _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            self._keeper.kill_at(os.getpid(), kill_at)  # from here, so that it never runs unguarded
            if os.getppid() != wrapper:
                os._exit(exits.LOST)
            if in_foreground:
                self._terminal.give_to(os.getpid())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCONT})

        _prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans become ours, so that we see them end
        try:
            self._leader = _spawn(self._command, _callers_environment() | variables, prepare)
        except OSError as error:
            self._keeper.stand_down()
            if in_foreground:
                self._terminal.give_to(os.getpgrp())
            raise CannotStart(self._command[0], error) from None
        self._group = self._leader.pid

    def _may_have_terminal(self) -> bool:
        """In a pipeline a pager may need it, so there the job gets it only when it is stopped for it."""
        return self._terminal.is_ours and os.isatty(0) and os.isatty(1)

    @property
    def returncode(self) -> int | None:
        """The command's own, as in `subprocess`. Others of its group may outlive it."""
        return self._leader.returncode

    @property
    def has_gone(self) -> bool:
        return self.returncode is not None and not self.send(0)

    def send(self, number: int) -> bool:
        return signal_group(self._group, number)

    def kill_at(self, moment: float) -> None:
        self._keeper.kill_at(self._group, moment)

    def reap(self) -> int | None:
        """Collects the processes that have ended. Returns the signal that has stopped the command, if any."""
        stopped_by = None
        with contextlib.suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                stopped_by = self._note(*change) or stopped_by
        return stopped_by if self.returncode is None else None

    def _note(self, pid: int, status: int) -> int | None:
        if pid == self._group and os.WIFSTOPPED(status):
            return os.WSTOPSIG(status)
        if pid == self._group:
            self._leader.returncode = os.waitstatus_to_exitcode(status)
        return None

    def finish(self) -> int:
        """Kills what is left, waits until it has gone, and returns the command's status as a shell would."""
        self.send(signal.SIGKILL)
        with contextlib.suppress(PermissionError):
            self._leader.kill()  # it may have joined another group
        returncode = self._leader.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self._group, 0)
        self._keeper.stand_down()
        self._ended_in_foreground = self.take_terminal_back()
        return returncode if returncode >= 0 else exits.of_signal(-returncode)

    @property
    def has_terminal(self) -> bool:
        return self._terminal.belongs_to(self._group)

    def lend_terminal(self) -> bool:
        if lends := self._terminal.is_ours:
            self._terminal.give_to(self._group)
        return lends

    def take_terminal_back(self) -> bool:
        if takes := self.has_terminal:
            self._terminal.give_to(os.getpgrp())
        return takes

    def resume(self) -> None:
        if self._may_have_terminal():
            self.lend_terminal()
        self.send(signal.SIGCONT)

    def pass_on_ctrl_c(self) -> None:
        """While the job had the terminal, a script that called us did not get the Ctrl-C."""
        if self.returncode == -signal.SIGINT:
            self._terminal.end_as_interrupted(0 if self._ended_in_foreground else os.getpid())
