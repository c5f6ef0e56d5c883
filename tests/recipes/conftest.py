import contextlib
import http.client
import json
import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

import redislock

from ..support.deployments import wait_for
from . import pages
from .processes import process_group


class Site:
    """A web server's port."""

    def __init__(self, project, process, port):
        self.project, self.process, self.port = project, process, port

    def send(self, path, body=None):
        """Sends a request, and leaves its reply for `answer`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        self.project.callback(connection.close)
        connection.request("POST", path, body)
        return connection

    @staticmethod
    def answer(connection):
        response = connection.getresponse()
        body = response.read()
        return response.status, json.loads(body) if "json" in response.headers["Content-Type"] else body

    def post(self, path, body=None):
        return self.answer(self.send(path, body))


class Project(contextlib.ExitStack):
    """A directory with the files of docs/recipes.md, and the application code that they stand on.

    `server` is the application's database and its broker. It has the locks too, unless `lock_server` does.
    """

    def __init__(self, directory, server, db, lock_server=None):
        super().__init__()
        self.directory, self.db, self.lock_server = directory, db, lock_server or server
        self.locks = self.enter_context(redislock.Client(self.lock_server.url))
        shutil.copytree(Path(__file__).with_name("project"), directory, dirs_exist_ok=True)
        for name, source in pages.files("recipes.md").items():
            (directory / name).write_text(source)
        self._log = self.enter_context((directory / "log").open("ab"))
        # Not inherited: Celery, gunicorn and uvicorn all take addresses from the environment.
        self.environment = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), str(directory), os.environ["PATH"]]),
            "HOME": str(directory),
            "PYTHONPATH": str(Path(redislock.__file__).parents[1]),
            "REDISLOCK_URL": self.lock_server.url,
            "SHOP_URL": server.url,
            "BROKER_URL": f"{server.url}/1",
            "DJANGO_SETTINGS_MODULE": "settings",
            "LOCK_WAIT": "60",
        }

    @property
    def log(self):
        return (self.directory / "log").read_text()

    @staticmethod
    def command(program):
        """The page's command line for a program."""
        (line,) = (block for block in pages.blocks("recipes.md", "sh") if block.startswith(program))
        return shlex.split(line)

    def edit(self, name, old, new):
        """Changes a file from the page, where a test cannot wait as long as the page's times say."""
        source = (self.directory / name).read_text()
        assert source.count(old) == 1, old
        (self.directory / name).write_text(source.replace(old, new))

    def start(self, command, **options):
        settings = {"cwd": self.directory, "env": self.environment, "stdout": self._log, "stderr": self._log}
        return self.enter_context(process_group(command, **settings, **options))

    def serve(self, *command):
        """Starts a server on a socket that is already listening. `{fd}` in the command stands for it."""
        with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
            fd = listener.fileno()
            process = self.start([word.format(fd=fd) for word in command], pass_fds=[fd])
            return Site(self, process, listener.getsockname()[1])

    def waiters(self, name):
        info = self.locks.inspect(name)
        return info.waiters if info else ()

    def queued(self, name, count):
        wait_for(lambda: len(self.waiters(name)) == count)

    def holder(self, name):
        return wait_for(lambda: (info := self.locks.inspect(name)) and info.holders)[0]

    def records(self, key):
        return [json.loads(record) for record in self.db.lrange(key, 0, -1)]

    def pause(self):
        """Makes the application's work stand still, inside the lock, until `resume`."""
        self.db.set("pause", "wanted")

    def await_pause(self):
        wait_for(lambda: self.db.get("pause") == b"begun")

    def resume(self):
        self.db.delete("pause")


@pytest.fixture
def project(tmp_path, server, db):
    with Project(tmp_path, server, db) as project:
        yield project
        print(project.log)
