"""Eight threads add to one counter by reading it and writing it back. The lock makes that safe."""

from concurrent.futures import ThreadPoolExecutor

from redis import Redis

import redislock
from redislock import lock
from redislock.testing import Server


@lock("counter:{name}")  # the field comes from the call's arguments
def add_one(db: Redis, name: str) -> None:
    db.set(name, int(db.get(name) or 0) + 1)


with Server() as server, Redis.from_url(server.url) as db:
    redislock.configure(server.url)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: add_one(db, "visits"), range(200)))
        print(f"200 additions made {int(db.get('visits'))}")

        with lock("report", label="nightly") as lease:  # waits its turn, renews itself, releases
            print(f"holding {lease.name!r} with fence {lease.fence}")
            rival = threads.submit(lock("report", timeout=0.1).acquire)
            print(f"another thread got {rival.exception()!r}")

    print(f"locked after the block: {lock('report').locked()}")
