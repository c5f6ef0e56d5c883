"""300 buyers want 100 units. One of them is frozen between checking the stock and ordering.

Its lease runs out and the others buy everything. When it wakes it still believes that there is stock,
but it writes through `lease.call`, which runs a command only while the lease holds.
"""

import os
import signal
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe, Process
from multiprocessing.connection import Connection

from redis import Redis

from redislock import Client, LockLost
from redislock.testing import Server

UNITS, BUYERS = 100, 300


def buy(client: Client, db: Redis, buyer: int, pay: Callable[[], None] = lambda: None) -> str:
    try:
        with client.lock("product:10001") as lease:
            if db.llen("orders") >= UNITS:
                return "sold out"
            pay()
            lease.call("RPUSH", "orders", buyer)  # db.rpush() here would sell a 101st unit
            return "bought"
    except LockLost:
        return "refused"


def unlucky_buyer(url: str, parent: Connection) -> None:
    def pay() -> None:
        parent.send("paying")
        parent.recv()

    with Client(url, ttl=1) as client:
        parent.send(buy(client, Redis.from_url(url), 0, pay))


def main(url: str) -> None:
    pipe, other_end = Pipe()
    unlucky = Process(target=unlucky_buyer, args=(url, other_end), daemon=True)
    unlucky.start()
    pipe.recv()
    os.kill(unlucky.pid, signal.SIGSTOP)  # as a paused VM would: its renewals stop too
    print("buyer 0 saw stock, and froze holding the lock")

    db = Redis.from_url(url)
    try:
        with Client(url) as client, ThreadPoolExecutor(30) as threads:
            outcomes = Counter(threads.map(lambda buyer: buy(client, db, buyer), range(1, BUYERS)))
    finally:
        os.kill(unlucky.pid, signal.SIGCONT)
    print(f"the others: {outcomes['bought']} bought, {outcomes['sold out']} found it sold out")

    pipe.send("paid")
    print(f"buyer 0 woke and ordered: {pipe.recv()}")
    print(f"{db.llen('orders')} orders for {UNITS} units")
    unlucky.join()


if __name__ == "__main__":
    with Server() as server:
        main(server.url)
