"""The worker processes of one scenario."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SEATS = 4  # sync and async, each once directly and once through the proxies
PROXIED = (2, 3)


class Worker(subprocess.Popen):
    def __init__(self, label, seat, paces, orders):
        self.label, self.seat, self.folder = label, seat, Path(orders["folder"])
        self.is_proxied = seat in PROXIED
        self.actors = {f"{label}-{pace.label}{n}": pace.label for pace in paces for n in range(pace.actors)}
        orders = {**orders, "label": label, "actors": self.actors, "is_async": bool(seat % 2)}
        command = [sys.executable, "-m", "tests.chaos.worker", json.dumps(orders)]
        with (self.folder / f"{label}.errors").open("wb") as errors:
            super().__init__(
                command, cwd=ROOT, stdin=subprocess.PIPE, stderr=errors, bufsize=0, start_new_session=True
            )

    def wind_down(self):
        self.stdin.write(b"\n")

    def is_idle(self):
        return (self.folder / f"{self.label}.idle").exists()


class Fleet:
    def __init__(self, scenario, paces, orders):
        self.scenario, self.paces, self.orders = scenario, paces, orders
        self.workers = []
        self._serial = itertools.count(1)

    def fill(self):
        for seat in range(SEATS):
            self.start(seat)

    def start(self, seat):
        urls = self.scenario.urls(through_proxies=seat in PROXIED)
        label = f"{'async' if seat % 2 else 'sync'}{next(self._serial)}"
        self.workers.append(Worker(label, seat, self.paces, {**self.orders, "urls": urls}))
        return self.workers[-1]

    def kill(self, worker):
        self.workers.remove(worker)
        worker.kill()
        worker.communicate()

    def complaints(self):
        texts = {path.stem: path.read_text() for path in Path(self.orders["folder"]).glob("*.errors")}
        return [f"{label}: {text[-2000:]}" for label, text in texts.items() if text]

    def close(self):
        for worker in list(self.workers):
            self.kill(worker)
