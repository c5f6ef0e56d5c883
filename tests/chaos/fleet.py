"""The worker processes of one scenario."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from ..compat.versions import PYTHONS, ROOT
from ..support import network

SEATS = 4  # sync and async, each once directly and once through the proxies
PROXIED = (2, 3)
HASTY = (1, 2)  # with confirm_release=False: one of each interface, and of each route
PROGRAM = "from tests.chaos import hooks; hooks.install(); from tests.chaos import worker; worker.main()"


def command_for(library):
    if library != "released":
        return [sys.executable, "-c", PROGRAM]
    # Our paths come last: they give it the tests and what those import, but not today's library.
    return [PYTHONS["old"], "-I", "-c", f"import sys; sys.path += {[str(ROOT), *sys.path]!r}; {PROGRAM}"]


def actors_of(label, paces):
    return {f"{label}-{pace.label}{n}": pace.label for pace in paces for n in range(pace.actors)}


class Worker(subprocess.Popen):
    def __init__(self, label, seat, paces, orders):
        self.label, self.seat, self.folder = label, seat, Path(orders["folder"])
        self.is_proxied, self.is_async = seat in PROXIED, bool(seat % 2)
        self.actors, self._orders_given = actors_of(label, paces), 0
        orders = {**orders, "label": label, "actors": self.actors, "is_async": self.is_async}
        orders["is_hasty"] = seat in HASTY
        command = [*command_for(orders["library"]), json.dumps(orders)]
        with (self.folder / f"{label}.errors").open("wb") as errors:
            super().__init__(
                command, cwd=ROOT, stdin=subprocess.PIPE, stderr=errors, bufsize=0, start_new_session=True
            )

    def order(self, *words):
        """The name of a method of `worker.Process`, and its arguments."""
        self._orders_given += 1
        with contextlib.suppress(BrokenPipeError):  # whoever awaits the answer sees that it has died
            self.stdin.write(f"{json.dumps(words)}\n".encode())

    def answer(self):
        """To the last order, in a list; None until it has been carried out."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads((self.folder / f"{self.label}.{self._orders_given}.answer").read_text())
        return None


class Fleet:
    def __init__(self, scenario, paces, orders):
        self.scenario, self.paces, self.orders = scenario, paces, orders
        self.workers = []
        self._serial = itertools.count(1)

    def fill(self):
        for seat in range(SEATS):
            self.start(seat)

    def new_label(self, seat):
        return f"{'async' if seat % 2 else 'sync'}{next(self._serial)}"

    def start(self, seat, urls=None):
        label, urls = self.new_label(seat), urls or self.scenario.urls(through_proxies=seat in PROXIED)
        address = network.client_host(seat).address if self.scenario.is_separable else None
        self.workers.append(Worker(label, seat, self.paces, dict(self.orders, urls=urls, address=address)))
        return self.workers[-1]

    def kill(self, worker):
        self.workers.remove(worker)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)  # with any child that it has forked
        worker.communicate()

    def complaints(self):
        texts = {path.stem: path.read_text() for path in Path(self.orders["folder"]).glob("*.errors")}
        return [f"{label}: {text[-2000:]}" for label, text in texts.items() if text]

    def close(self):
        for worker in list(self.workers):
            self.kill(worker)
