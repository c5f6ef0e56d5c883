"""The command as a user has it: a process, or a line typed into a shell on a terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios

from ..support.deployments import wait_for

COMMAND = [sys.executable, "-m", "redislock"]
HOSTILE = "a\x1b[31m\nb\x9b[red]c\u202e"
SPELLED_OUT = r"a\x1b[31m\nb\x9b[red]c\u202e"


class Process(subprocess.Popen):
    """Without a controlling terminal, wherever the tests are run from."""

    def __init__(self, arguments, environment):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*COMMAND, *map(str, arguments)]
        super().__init__(command, env=environment, text=True, start_new_session=True, **pipes)

    def line(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return line.strip()

    def finish(self, text=""):
        self.stdin.write(text)
        self.stdin.close()
        self.out, self.err = self.stdout.read(), self.stderr.read()
        self.status = self.wait()
        return self

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def complaint(self, status):
        """The one line that explains a failure."""
        assert (self.status, self.err.count("\n")) == (status, 1), self.err
        assert self.err.startswith("redislock: ")
        return self.err


class Shell:
    """An interactive bash on an 80 by 24 pseudo-terminal."""

    def __init__(self, environment):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        path = os.pathsep.join([os.path.dirname(sys.executable), environment["PATH"]])
        settings = {"PATH": path, "PS1": "ready> ", "TERM": "xterm", "HISTFILE": ""}
        login = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", login], stdin=slave, env={**environment, **settings}
        )
        os.close(slave)
        self.unread = b""
        self.expect("ready> ")

    def press(self, keys):
        os.write(self.master, keys.encode())

    def type(self, line):
        self.press(f"{line}\n")

    def expect(self, pattern):
        """Waits for the pattern. Returns its match on all that was shown since the last one."""

        def shown():
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 65536)
            return re.search(pattern, self.unread.decode(errors="surrogateescape"), re.DOTALL)

        try:
            match = wait_for(shown)
        except AssertionError:
            raise AssertionError(f"{pattern!r} is not in {self.unread!r}") from None
        self.unread = match.string[match.end() :].encode(errors="surrogateescape")
        return match

    def status(self):
        self.expect("ready> ")
        self.type("echo status=$?")
        return int(self.expect(r"status=(\d+)\s+ready> ")[1])

    def close(self):
        self.process.send_signal(signal.SIGHUP)
        os.close(self.master)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()


def state_of(pid):
    """As `ps` has it: "T" is stopped. Empty once the process has ended."""
    report = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return report.stdout.strip()[:1].replace("Z", "")


def await_end(*pids):
    wait_for(lambda: not any(map(state_of, pids)))


def await_queue(client, name, length):
    wait_for(lambda: len(client.inspect(name).waiters) == length)
