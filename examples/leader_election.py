"""Three nodes elect a leader. One leader is killed and the next resigns; each time another takes over.

The others stand by in order, and the fence numbers the term. `takeover` replaces a killed leader in a second.
"""

import signal
import sys
import time
from multiprocessing import Process

from redis import Redis

from redislock import Client, Lease
from redislock.testing import Server


def node(url: str, name: str) -> None:
    def lead(lease: Lease) -> None:
        lease.call("RPUSH", "announcements", f"{name} {lease.fence}")
        while not lease.wait_lost(timeout=0.05):
            pass  # the leader's work, in short steps

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # leaves `run`, which hands over at once
    with Client(url) as client:
        client.election("leader", id=name, takeover=1).run(lead)  # stands again after a loss or an outage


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
