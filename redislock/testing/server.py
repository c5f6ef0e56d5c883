"""A throwaway Redis on a free loopback port."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from ..locks.options import Duration

_FAKE = """
import sys, fakeredis
server = fakeredis.TcpFakeServer(("127.0.0.1", int(sys.argv[1])), bind_and_activate=False)
server.request_queue_size = 128
server.server_bind(), server.server_activate()
print("Ready to accept connections", flush=True)
server.serve_forever()
"""
_READY = (b"eady to accept connections", b"Sentinel ID is")
START_TIMEOUT = 20.0
_open: "weakref.WeakSet[Server]" = weakref.WeakSet()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


class Server:
    """A running `redis-server` or `valkey-server` if one is on PATH, else fakeredis. `kind` says which.

    `arguments` go to a real server's command line. It stops with its `with` block, or with this process.
    """

    def __init__(self, *arguments: object) -> None:
        found = shutil.which("redis-server") or shutil.which("valkey-server")
        self._program = found and os.path.abspath(found)  # it runs in another folder
        if not self._program and (arguments or not all(map(importlib.util.find_spec, ("fakeredis", "lupa")))):
            fake = "" if arguments else ", or install redislock with its [testing] extra to use fakeredis"
            raise FileNotFoundError(f"no server to start: put redis-server or valkey-server on PATH{fake}")
        self.kind = Path(self._program).name if self._program else "fakeredis"
        self.arguments = [str(argument) for argument in arguments]
        self.directory = Path(tempfile.mkdtemp(prefix="redislock-"))
        self._has_run = False
        self._processes: list[subprocess.Popen[bytes]] = []
        self._cleanup = weakref.finalize(self, _clean_up, os.getpid(), self._processes, self.directory)
        for tries_left in (2, 1, 0):  # someone else can take the port first
            self.port = free_port()
            try:
                self.start()
                _open.add(self)
                return
            except ChildProcessError:
                if not tries_left:
                    self.close()
                    raise

    def __repr__(self) -> str:
        return f"<{self.kind} at {self.url}>"

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    @property
    def pid(self) -> int:
        return self._processes[0].pid

    def start(self) -> None:
        """Starts it again after `kill`: on the same port, and empty. Clients see that as a restart."""
        command = [sys.executable, "-c", _FAKE, str(self.port)]
        if self._program:
            # Sentinel needs a file to write to. Its first name tells clients that no restart grace is needed.
            first, again = self.directory / "redislock-first-start.conf", self.directory / "server.conf"
            settings = again if self._has_run else first
            if self._has_run and first.exists():
                first.rename(again)
            if not settings.exists():
                settings.write_text('save ""\n')
            (self.directory / "dump.rdb").unlink(missing_ok=True)
            command = [self._program, str(settings), *self.arguments, "--bind", "127.0.0.1"]
            command += ["--port", str(self.port)]
        log = self.directory / "server.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C must leave it there for the clean-up of its clients
            )
        self._processes[:] = [process]
        deadline = time.monotonic() + START_TIMEOUT
        while not any(sign in log.read_bytes() for sign in _READY):
            if process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise ChildProcessError(f"{self.kind} did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.005)
        self._has_run = True

    def kill(self) -> None:
        """Ends it as a crash would."""
        _kill(self._processes)

    def advance(self, seconds: "Duration") -> None:
        """Makes everything that expires on this server that much older, without sleeping.

        A lease that this process renews stays held, up to its `max_hold`. Timeouts of waits do not move.
        """
        from .ageing import advance  # here, because pytest imports this file for every project

        advance(self.port, seconds)

    def close(self) -> None:
        _open.discard(self)
        self._cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def open_ports() -> list[int]:
    return [server.port for server in list(_open)]


def _kill(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.kill()
        process.wait()


def _clean_up(owner: int, processes: list[subprocess.Popen[bytes]], directory: Path) -> None:
    if os.getpid() == owner:  # and not a forked child
        _kill(processes)
        shutil.rmtree(directory, ignore_errors=True)
