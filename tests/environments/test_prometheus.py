"""The telemetry page's own code, configuration and rules, under gunicorn and a real Prometheus."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import time
from pathlib import Path
from urllib.parse import urlencode

ROOT = Path(__file__).parents[2]
PORTS = ("9464", "9465", "9466", "9467")
SHORTER = {": 15s": ": 200ms", "for: 1m": "for: 400ms", "> 300": "> 2", "> 60": "> 2"}
HELD, WAITED = ("LockHeldTooLong", "invoice:{id}"), ("LockWaitTooLong", "invoice:{id}")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(listener.getsockname()[1]) for listener in listeners]


def copy_files(directory, changes):
    """Writes each block of the page that begins with a file's name."""
    page = (ROOT / "docs/telemetry.md").read_text()
    assert all(old in page for old in changes)
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (directory / name).write_text(re.sub("|".join(changes), lambda old: changes[old[0]], text))


def until(condition):
    deadline = time.monotonic() + 25
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


class Prometheus:
    def __init__(self, host, port):
        program = shutil.which("prometheus") or ROOT / ".tools/prometheus/bin/prometheus"
        assert Path(program).exists(), "run `make prometheus`"
        self._port = int(port)
        address = f"--web.listen-address=127.0.0.1:{port}"
        host.start(program, address, "--config.file=prometheus.yml", "--storage.tsdb.path=data")
        until(lambda: "Server is ready" in host.log)

    def _get(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=20)) as link:
            link.request("GET", f"/api/v1/{path}")
            return json.load(link.getresponse())["data"]

    def query(self, query):
        return self._get(f"query?{urlencode({'query': query})}")["result"]

    def value(self, query):
        return sum(float(each["value"][1]) for each in self.query(query))

    def alerts(self):
        """The summary of each that fires, and False for each that is pending."""
        return {
            (each["labels"]["alertname"], each["labels"]["redislock_site"]): each["state"] == "firing"
            and each["annotations"]["summary"]
            for each in self._get("alerts")["alerts"]
        }


def test_each_alert_fires_for_a_stuck_lock_and_only_then(host):
    own_port, *ports = free_ports(1 + len(PORTS))
    copy_files(host.directory, SHORTER | dict(zip(PORTS, ports, strict=True)))
    host.environment["PYTHONPATH"] += f"{os.pathsep}{ROOT}"  # the code that this page describes
    host.serve("gunicorn", "--bind", "fd://{fd}", "--workers", "2", "--preload", "site_stuck:application")
    until(lambda: host.log.count("Booting worker") == 2)
    prometheus = Prometheus(host, own_port)
    until(lambda: prometheus.value("up") == 2)

    # Busy for longer than either limit, but never stuck.
    busy_until = time.monotonic() + 3
    while time.monotonic() < busy_until:
        assert host.get_at_once("/1", 6) == ["charged"] * 6
    assert prometheus.value("max_over_time(redislock_waiters[1m])")
    assert prometheus.value("max_over_time(redislock_holders[1m])")
    assert prometheus.query("count_over_time(ALERTS[1m])") == []

    (stuck := host.directory / "stuck-7").touch()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        holder = threads.submit(host.get, "/7")
        summary = until(lambda: prometheus.alerts().get(HELD))
        assert re.fullmatch(r"invoice:\{id\} has held a lock for [\d.]+s", summary)
        assert set(prometheus.alerts()) == {HELD}

        waiter = threads.submit(host.get, "/7")  # and now no worker can answer a request
        summary = until(lambda: prometheus.alerts().get(WAITED))
        assert re.fullmatch(r"invoice:\{id\} has waited for a lock for [\d.]+s", summary)
        assert prometheus.value("redislock_holders") == prometheus.value("redislock_waiters") == 1

        stuck.unlink()
        assert holder.result() == waiter.result() == "charged"
    until(lambda: not prometheus.alerts())
    gauges = prometheus.query('{__name__=~"redislock_(holders|waiters|.*_oldest_seconds)"}')
    assert [(each["metric"]["redislock_site"], each["value"][1]) for each in gauges] == [
        ("invoice:{id}", "0")
    ] * 8

    assert host.get("/1") == "charged" and "Traceback" not in host.log
