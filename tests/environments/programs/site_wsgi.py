"""A site whose requests share lock objects. With USE_AT_IMPORT, a preloading master uses them first."""

import os
import time

import redis

import redislock
from redislock.cache import Cache

db = redis.Redis.from_url(os.environ["REDISLOCK_URL"])
client = redislock.Client(os.environ["REDISLOCK_URL"])
cache = Cache(client, local_size=10)
stock, permits = redislock.lock("stock", timeout=10), client.semaphore("exports", 3, timeout=10)


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "the other requests never came"
        time.sleep(0.01)


def meet(point):
    """Waits until three requests are here."""
    db.incr(point)
    until(lambda: int(db.get(point)) >= 3)


def sell():
    meet("selling")
    with stock as lease:
        inside = db.incr("inside")
        time.sleep(0.05)
        db.decr("inside")
    return f"{inside} {lease.token} {lease.fence} {os.getpid()}"


def export():
    """The first to take a permit is the first to give one back, while the others still have theirs."""
    lease, turn = permits.acquire(), db.incr("turns")
    meet("exporting")
    until(lambda: int(db.get("exported") or 0) == turn - 1)
    had_it = lease.held
    permits.release()
    db.incr("exported")
    return "own permit" if had_it and not lease.held else "another's permit"


def linger():
    with client.lock(f"slow:{db.incr('lingering')}", ttl=1.5):
        time.sleep(2)
    return "renewed"


def price():
    return cache.get_or_load("price", lambda: db.get("price").decode(), ttl=60)


def price_everywhere():
    meet("pricing")
    return price()


if os.environ.get("USE_AT_IMPORT"):
    with stock, permits:
        for _ in range(20):  # until it is subscribed, and so uses the local tier
            price()
            time.sleep(0.01)


def application(environ, start_response):
    try:
        answer = globals()[environ["PATH_INFO"].strip("/")]()
    except Exception as error:
        answer = repr(error)
    start_response("200 OK", [("Content-Length", str(len(answer.encode())))])
    return [answer.encode()]
