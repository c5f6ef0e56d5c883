import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import redislock

from .support import Process, Shell, await_queue

# The terminal's size is the tests' to choose. Without bytecode, every process would compile the package.
NOT_INHERITED = ("COLUMNS", "LINES", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")


@pytest.fixture
def environment(server, no_default_server):
    inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    return {**inherited, "REDISLOCK_URL": server.url}


@pytest.fixture
def start(environment):
    """Starts the command. A keyword sets a variable, or with None removes it."""
    with contextlib.ExitStack() as started:

        def start(*arguments, **variables):
            merged = {name: value for name, value in (environment | variables).items() if value is not None}
            process = started.enter_context(Process(arguments, merged))
            started.callback(process.kill)
            return process

        yield start


@pytest.fixture
def cli(start):
    return lambda *arguments, **variables: start(*arguments, **variables).finish()


@pytest.fixture
def shell(environment):
    with contextlib.closing(Shell(environment)) as shell:
        yield shell


@pytest.fixture
def client(server):
    with redislock.Client(server.url) as client:
        yield client


@pytest.fixture
def enqueue(client):
    """Puts a waiter in a lock's queue. Returns the future of its lease."""
    with ThreadPoolExecutor(8) as threads:

        def enqueue(name, **options):
            ahead = len(client.inspect(name).waiters)
            future = threads.submit(client.lock(name, **options).acquire)
            await_queue(client, name, ahead + 1)
            return future

        yield enqueue
        client.close()
