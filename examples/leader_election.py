"""Three nodes elect a leader. One leader is killed and the next resigns; each time another takes over.

The leader is whoever holds the lock, the others stand in its queue, and the fence numbers the term.
"""

import signal
import sys
import time
from contextlib import suppress
from multiprocessing import Process

from redis import Redis

from redislock import Client, LockLost
from redislock.testing import Server


def node(url: str, name: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # leaves the block, which hands over at once
    with Client(url) as client:
        while True:  # a leader that loses the lock stands again
            with suppress(LockLost), client.lock("leader", ttl=2, label=name) as lease:
                lease.call("RPUSH", "announcements", f"{name} {lease.fence}")
                while lease.held:
                    time.sleep(0.05)  # the leader's work, in short steps


def main(url: str) -> None:
    nodes = {name: Process(target=node, args=(url, name), daemon=True) for name in ("a", "b", "c")}
    for process in nodes.values():
        process.start()

    db = Redis.from_url(url, decode_responses=True, socket_timeout=60)
    for end, fate in (
        (Process.kill, "is killed"),
        (Process.terminate, "resigns"),
        (Process.terminate, "resigns"),
    ):
        since = time.monotonic()
        name, term = db.blpop("announcements")[1].split()
        print(f"node {name} leads in term {term}, after {time.monotonic() - since:.2f} s")
        end(nodes[name])
        nodes[name].join()
        print(f"node {name} {fate}")


if __name__ == "__main__":
    with Server() as server:
        main(server.url)
