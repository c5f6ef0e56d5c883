"""What real deployments have: new processes, TLS, a distant hot name, crowds, and a database that locks."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psycopg
import redis

import redislock
from redislock.cache import BloomFilter
from redislock.locks import scripts
from redislock.testing import Server
from redislock.testing.server import free_port
from tests.locks.test_crowds import A_HOLDER, enqueue
from tests.model.store import KEYS, LAPSES, LOCK, QUEUE, WAITERS
from tests.support.deployments import Replicated
from tests.transport.network import TlsServer

from . import lone, workloads
from .delay import delayed
from .harness import Limits, Row

FIRST_LOCK = """
import sys, time
{imports}
start = time.perf_counter()
with {lock}:
    pass
print((time.perf_counter() - start) * 1000)
"""
COLD = {
    "redislock": ("from redislock import Client", "Client(sys.argv[1]).lock('a')"),
    "redis-py Lock": ("import redis", "redis.Redis.from_url(sys.argv[1]).lock('a', timeout=30)"),
}


@contextmanager
def cold():
    def first_lock(url, imports, lock):
        program = FIRST_LOCK.format(imports=imports, lock=lock)
        return lambda: float(subprocess.check_output([sys.executable, "-c", program, url]))

    with Server() as server, delayed(server.port) as far:
        yield [
            Row(
                f"A new process's first lock, after its imports, {where}",
                "ms",
                {name: first_lock(url, *code) for name, code in COLD.items()},
                {"redis-py Lock": round(1 / 1.5, 2)},
                lower_is_better=True,
            )
            for where, url in (("loopback", server.url), ("1 ms away", far))
        ]


@contextmanager
def hot():
    def row(where, url):
        mine, theirs = (
            stack.enter_context(workloads.processes(kind, url, 8))
            for kind in (lone.ours, lone.python_redis_lock)
        )
        contenders = {"redislock": lambda: mine()[0], "python-redis-lock, not renewing": lambda: theirs()[0]}
        return Row(f"8 processes, one name, {where}", "holds/s", contenders, rounds=5)

    with Replicated() as pair, Server() as server, delayed(server.port) as far, ExitStack() as stack:
        yield [row("one acknowledged replica", pair.url), row("1 ms away", far)]


@contextmanager
def postgresql():
    """A throwaway one, from the `initdb` and `pg_ctl` on PATH. It refuses to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run(
                [*command, "-D", "data"], cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL
            )

        run("initdb", "--auth=trust", "--username=bench", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {(port := free_port())} -k {folder}")
        try:
            with psycopg.connect(
                f"postgresql://bench@127.0.0.1:{port}/postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def advisory(connection):
    class Lock:
        def __init__(self, name):
            self.name = (name,)

        def __enter__(self):
            connection.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", self.name, prepare=True)

        def __exit__(self, *_):
            connection.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", self.name, prepare=True)

    return Lock


@contextmanager
def others():
    def row(title, url, name, peer):
        return Row(
            title,
            "cycles/s",
            {"redislock": workloads.one_thread(lone.ours(url)), name: workloads.one_thread(peer)},
        )

    with ExitStack() as stack:
        secure = stack.enter_context(TlsServer(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        url = secure.url_through(SimpleNamespace(port=secure.tls_port))
        rows = [row("1 thread, over TLS", url, "redis-py Lock", lone.redis_py(url))]
        if shutil.which("initdb"):
            url, peer = stack.enter_context(Server()).url, advisory(stack.enter_context(postgresql()))
            rows.append(row("1 thread, beside a database", url, "PostgreSQL advisory lock, psycopg", peer))
        else:
            print("\nThere is no initdb on PATH, so the PostgreSQL row is left out.")
        yield rows


@contextmanager
def longest_script():
    def longest_ms():
        entries = db.slowlog_get(1000)
        db.slowlog_reset()
        return max(each["duration"] for each in entries if each["command"].startswith(b"EVAL")) / 1000

    def crowd(*kind):
        db.flushall()
        db.set(LOCK, f"redislock/1 x 1 {A_HOLDER}", ex=60)
        enqueue(db, (QUEUE, LAPSES, WAITERS), *kind, count=100_000)
        for _ in range(5):
            db.eval(scripts.RELEASE.source, 6, *KEYS, A_HOLDER, 0)
        return longest_ms()

    def measure():
        figures = [("100,000 readers, ms", crowd("r", "POLL "), 20)]
        figures.append(("100,000 dead waiters, ms", crowd("x", "PUBLISH gone"), 20))
        with redislock.Client(server.url) as client:
            known = BloomFilter(client, "known", capacity=100_000_000)
            known.build(list)
            figures.append(("a new filter for 100 million keys, ms", longest_ms(), 20))
            known.add_many(map(str, range(10_000)))
        return [*figures, ("additions to it, ms", longest_ms(), 20)]

    with Server("--slowlog-log-slower-than", 100, "--slowlog-max-len", 1000) as server:
        db = redis.Redis.from_url(server.url)
        yield [Limits("The longest script", measure)]
