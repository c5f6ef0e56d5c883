"""Runs a function of a test module in a new interpreter, where it may hang, crash, fork or be patched."""

import asyncio
import faulthandler
import importlib
import inspect
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from .world import World, drive

ROOT = Path(__file__).parents[2]


def finish(command, within, **options):
    """Runs a command to its end, and then kills whatever it has left running."""
    # Files, because a forked child that hangs would keep a pipe open.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        process = subprocess.Popen(command, start_new_session=True, **{"cwd": ROOT, **streams, **options})
        try:
            status = process.wait(within)
        except subprocess.TimeoutExpired:
            status = f"still running after {within} s"
        finally:
            _kill_group(process)
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(command, status, out.read(), err.read())


def _kill_group(process):
    try:
        os.killpg(process.pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return
    process.wait()


def alone(function, *arguments, within=20, status=0, first=""):
    """Fails unless `function(*arguments)` ends with that exit status. Returns what it wrote to stderr.

    The arguments travel as JSON, but the first may be a `World`, for an `async def`. The code in `first` runs
    before any import. pytest does not explain a failed `assert` there, so give it a message.
    """
    world = None
    if arguments and isinstance(arguments[0], World):
        world, arguments = (arguments[0].is_async, arguments[0].server.url), arguments[1:]
    order = json.dumps([function.__module__, function.__name__, world, arguments, within])
    program = f"{first}\nfrom {__name__} import obey\nobey()"
    # Without bytecode, every child would compile the package.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = finish([sys.executable, "-X", "faulthandler", "-c", program, order], within + 15, env=environment)
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stderr


def run(world, coroutine):
    return asyncio.run(coroutine) if world.is_async else drive(coroutine)


def obey():
    module, name, world, arguments, within = json.loads(sys.argv[1])
    function = getattr(importlib.import_module(module), name)
    faulthandler.dump_traceback_later(within, exit=True)  # shows where it hangs
    if inspect.iscoroutinefunction(function):
        world = World(world[0], SimpleNamespace(url=world[1]))
        run(world, function(world, *arguments))
    else:
        function(*arguments)
