"""The test's side of `worker.py`."""

import itertools
import os
import pickle
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path

from ..support.deployments import wait_for
from .versions import PYTHONS, ROOT

WITHIN = 15  # seconds; far below the workers' ttl and the life of an entry in the local tier


class Raised(Exception):
    """What the worker raised, as "Type: message"."""


class Reply(Future):
    def result(self, timeout=WITHIN):
        return super().result(timeout)


class Peer:
    """`peer.acquire(...)` calls that method of `User`. `peer.start("acquire", ...)` does not wait for it."""

    def __init__(self, version, interface):
        # -I: neither the current directory nor PYTHONPATH may give the old version the new one's code.
        # The new one is this tree's, even if its environment was installed from another.
        isolation = "-I" if version == "old" else "-P"
        command = [PYTHONS[version], isolation, Path(__file__).with_name("worker.py"), interface]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(ROOT)}
        )
        self.version, self.pid = version, self._process.pid
        self._numbers, self._replies = itertools.count(), {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __getattr__(self, method):
        return lambda *args, **options: self.start(method, *args, **options).result()

    def start(self, method, *args, **options):
        number = next(self._numbers)
        reply = self._replies[number] = Reply()
        self._process.stdin.write(pickle.dumps((number, method, args, options)))
        self._process.stdin.flush()
        return reply

    def _read(self):
        while self._process.stdout.peek():
            number, error, result = pickle.load(self._process.stdout)
            reply = self._replies.pop(number)
            if error:
                reply.set_exception(Raised(error))
            else:
                reply.set_result(result)
        for reply in list(self._replies.values()):
            reply.set_exception(ChildProcessError(f"the {self.version} worker has exited"))

    def close(self):
        self._process.kill()
        self._reader.join()
        self._process.communicate()


def await_waiters(db, name, count):
    """Until that many wait for a lock or a cache key, and all have stopped polling: see docs/format.md."""

    def listening():
        entries = [entry for key in db.scan_iter(f"*waiters:{name}") for entry in db.hvals(key)]
        return [entry.split()[4] for entry in entries] == [b"PUBLISH"] * count

    wait_for(listening, WITHIN)
