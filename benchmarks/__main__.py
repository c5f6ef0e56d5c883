"""`python -m benchmarks [GROUP...]`. Run it on an otherwise idle machine."""

import logging
import os
import platform
import sys

import redis

from redislock.testing import Server

from . import cache, family, lone, operations, scale, topologies

GROUPS = {
    "uncontended": lone.uncontended,
    "contended": lone.contended,
    "cluster": topologies.cluster,
    "replica": topologies.replica,
    "sentinel": topologies.sentinel,
    "quorum": topologies.quorum,
    "distant": topologies.distant,
    "family": family.rows,
    "cache": cache.rows,
    "scale": scale.rows,
    "operations": operations.rows,
    "cli": operations.cli_rows,
}


def main(names):
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"no group {unknown.pop()!r}; choose from {', '.join(GROUPS)}")
    with Server("--save", "") as server:  # an argument insists on a real server
        version = redis.Redis.from_url(server.url).info()["redis_version"]
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, ", end="")
    print(f"redis-py {redis.__version__}, {server.kind} {version}")
    logging.disable()  # some workloads lose leases on purpose
    missed = []
    for name in names or GROUPS:
        with GROUPS[name]() as rows:
            for row in rows:
                missed += row.run()
    print("\nEvery target was met." if not missed else "\nMissed:\n  " + "\n  ".join(missed))


if __name__ == "__main__":
    main(sys.argv[1:])
