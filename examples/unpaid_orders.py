"""Cancel each order that is still unpaid after 30 minutes, though the first try fails."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import redislock
from redislock.jobs import Queue
from redislock.testing import Server


@dataclass
class Order:
    id: int
    total: Decimal


def cancel(order, attempt):
    if order.id == 3 and attempt == 1:
        raise ConnectionError("the warehouse is not answering")
    print(f"cancelled order {order.id} of {order.total}, at attempt {attempt}")


def work(unpaid):
    """A real worker has no timeout, and loops for ever."""
    with suppress(redislock.LockTimeout):
        while True:
            try:
                with unpaid.take(timeout=0) as job:
                    cancel(job.value, job.attempt)
            except ConnectionError as error:
                print(f"order {job.value.id} will be tried again: {error}")


def main():
    with Server() as server, redislock.Client(server.url) as client:
        unpaid = Queue(client, "unpaid", type=Order, retry_delay=60)
        for number in (1, 2, 3):
            unpaid.put(Order(number, Decimal("19.90")), delay=timedelta(minutes=30), key=f"order:{number}")
        unpaid.cancel("order:2")
        print("order 2 is paid")
        for minutes in (29, 1, 1):
            server.advance(timedelta(minutes=minutes))
            work(unpaid)
            print(f"{minutes} min later: {unpaid.counts().waiting} waiting")


if __name__ == "__main__":
    main()
