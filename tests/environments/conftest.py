import concurrent.futures
import contextlib
import http.client
import os
import socket
import sys
from pathlib import Path

import pytest

import redislock

from ..recipes.processes import process_group

PROGRAMS = Path(__file__).with_name("programs")


class Host(contextlib.ExitStack):
    """Runs real servers and workers over the modules in `programs`."""

    def __init__(self, directory, server):
        super().__init__()
        self.directory, self.port = directory, None
        self.locks = self.enter_context(redislock.Client(server.url))
        self._log = self.enter_context((directory / "log").open("ab"))
        self._threads = self.enter_context(concurrent.futures.ThreadPoolExecutor(16))
        # Not inherited: uWSGI, gunicorn and Celery all take settings and addresses from the environment.
        self.environment = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(directory),
            "PYTHONPATH": str(PROGRAMS),
            "REDISLOCK_URL": server.url,
        }

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def start(self, *command, variables=None, **options):
        settings = {"cwd": self.directory, "stdout": self._log, "stderr": self._log}
        environment = self.environment | (variables or {})
        return self.enter_context(process_group(command, env=environment, **settings, **options))

    def serve(self, *command, **variables):
        """Starts a server on a socket that is already listening. `{fd}` in the command stands for it."""
        with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
            fd, self.port = listener.fileno(), listener.getsockname()[1]
            return self.start(*(word.format(fd=fd) for word in command), variables=variables, pass_fds=[fd])

    def get(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def get_at_once(self, path, count):
        return list(self._threads.map(self.get, [path] * count))


@pytest.fixture
def host(tmp_path, server):
    with Host(tmp_path, server) as host:
        yield host
        print(host.log)
