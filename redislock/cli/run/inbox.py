"""Where the wrapper sleeps until a signal or the loss of its lease."""

import contextlib
import os
import select
import signal
import socket

FORWARDED = {
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM,
    signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH,
}  # fmt: skip
WANTS_TERMINAL = {signal.SIGTTIN, signal.SIGTTOU}
STOPS = {signal.SIGTSTP, *WANTS_TERMINAL}


class Inbox:
    """Make it before any thread starts: each must inherit the signal mask."""

    def __init__(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT})  # it still works, and stays to be seen
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)

    def open(self) -> None:
        """From now on a signal is a message here. One that we were started ignoring (nohup) stays ignored."""
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        heeded = {number for number in FORWARDED | STOPS if signal.getsignal(number) is not signal.SIG_IGN}
        for number in (*heeded, signal.SIGCHLD):
            signal.signal(number, lambda _number, _frame: None)

    def stop(self, number: int, whom: int) -> bool:
        """Stops this process, or with 0 its group. The system declines if no shell could resume it."""
        handler = signal.signal(number, signal.SIG_DFL)
        os.kill(whom, number)
        signal.signal(number, handler)
        return signal.SIGCONT in signal.sigpending()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._writer.send(b"\0")

    def wait(self, timeout: float) -> bytes:
        """The numbers of the signals that have come, if any."""
        readable, _, _ = select.select([self._reader], [], [], max(timeout, 0))
        return self._reader.recv(4096) if readable else b""
