"""`python -m benchmarks [GROUP...]`. Run it on an otherwise idle machine."""

import compileall
import logging
import os
import platform
import sys
from pathlib import Path

import redis

import redislock
from redislock.testing import Server

from . import (
    cache,
    chart,
    coordination_rows,
    family,
    job_rows,
    lone,
    operations,
    production,
    scale,
    soak,
    topologies,
)
from .harness import Row

GROUPS = {
    "uncontended": lone.uncontended,
    "contended": lone.contended,
    "cold": production.cold,
    "hot": production.hot,
    "others": production.others,
    "longest-script": production.longest_script,
    "cluster": topologies.cluster,
    "replica": topologies.replica,
    "sentinel": topologies.sentinel,
    "quorum": topologies.quorum,
    "distant": topologies.distant,
    "unconfirmed": topologies.unconfirmed,
    "family": family.rows,
    "takeover": coordination_rows.takeover,
    "cache": cache.rows,
    "rate-limit": coordination_rows.rate_limit,
    "jobs": job_rows.rows,
    "scale": scale.rows,
    "operations": operations.rows,
    "cli": operations.cli_rows,
}
ON_REQUEST = {"soak": soak.rows}
CHARTED = ("uncontended", "contended", "unconfirmed", "quorum", "cache", "rate-limit")


def main(names):
    if unknown := set(names) - set(GROUPS | ON_REQUEST):
        sys.exit(f"no group {unknown.pop()!r}; choose from {', '.join(GROUPS | ON_REQUEST)}")
    with Server("--save", "") as server:  # an argument insists on a real server
        version = redis.Redis.from_url(server.url).info()["redis_version"]
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, ", end="")
    print(f"redis-py {redis.__version__}, {server.kind} {version}")
    # pip has done so for the peers. An editable install may otherwise be compiled at every start.
    compileall.compile_dir(Path(redislock.__file__).parent, quiet=1)
    logging.disable()  # some workloads lose leases on purpose
    missed, ratios = [], []
    for name in names or GROUPS:
        with (GROUPS | ON_REQUEST)[name]() as rows:
            for row in rows:
                missed += row.run()
                if name in CHARTED and isinstance(row, Row):
                    ratios += [(row.title, peer, row.ratios[peer]) for peer in row.targets]
    if not names:
        Path("build").mkdir(exist_ok=True)
        chart.draw(ratios, "build/speed.svg")
    print("\nEvery target was met." if not missed else "\nMissed:\n  " + "\n  ".join(missed))


if __name__ == "__main__":
    main(sys.argv[1:])
