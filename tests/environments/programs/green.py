"""Usage: green.py gevent|eventlet WHEN SCENARIO. It prints nothing unless something is wrong."""

import contextlib
import importlib
import logging
import os
import sys
import time
import warnings

library, when, scenario = sys.argv[1:]
warnings.filterwarnings("ignore", r"\s*Eventlet is deprecated")
warnings.filterwarnings("ignore", "Monkey-patching ssl")  # said of any program that imports redis-py first
os.environ["EVENTLET_NO_GREENDNS"] = "yes"  # its resolver has warnings of its own
green = importlib.import_module(library)


def patch_if(moment):
    if when == moment and library == "gevent":
        importlib.import_module("gevent.monkey").patch_all()
    elif when == moment:
        green.monkey_patch()


patch_if("before import")
import redislock  # noqa: E402
from redislock.cache import Cache  # noqa: E402

client = redislock.Client(os.environ["REDISLOCK_URL"])
cache, stock, permits = Cache(client), redislock.lock("stock"), client.semaphore("permits", 3)
patch_if("after import")
with stock, permits:
    cache.get_or_load("first", lambda: 1, ttl=60)
early = client.lock("early", ttl=1.5).acquire()
patch_if("after first use")


def results(jobs):
    return [job.get() if library == "gevent" else job.wait() for job in list(jobs)]


def until(condition):
    deadline = time.monotonic() + 5
    while not condition():
        assert time.monotonic() < deadline, "not true within 5 s"
        green.sleep(0.005)


def waiters(name):
    return len(client.inspect(name).waiters)


def exclusion():
    inside = []

    def work():
        for _ in range(5):
            with stock as lease:
                inside.append(lease)
                green.sleep(0.002)
                assert inside == [lease] and redislock.current_lease() is lease
                with contextlib.suppress(redislock.Deadlock), stock:
                    raise AssertionError("a nested block got in")
                inside.clear()

    results(green.spawn(work) for _ in range(10))


def own_permit():
    taken, returned = [], []

    def export():
        lease = permits.acquire()
        taken.append(lease)
        until(lambda: len(taken) == 3 and taken[len(returned)] is lease)
        permits.release()
        assert not lease.held, "it released another greenlet's permit"
        returned.append(lease)

    results(green.spawn(export) for _ in range(3))


def renewal():
    told = []
    logging.getLogger("redislock").addFilter(lambda record: "'forced'" not in record.getMessage())
    forced = client.lock("forced", on_lost=told.append).acquire()
    with client.lock("late", ttl=1.5):
        client.force_release("forced")
        green.sleep(2)
    assert told == [forced]


def one_load():
    loads = []

    def load():
        loads.append(1)
        green.sleep(0.1)
        return 30

    assert results(green.spawn(cache.get_or_load, "price", load, ttl=60) for _ in range(20)) == [30] * 20
    assert loads == [1]


def interruptions():
    def wait():
        with client.lock("busy"):
            return "entered"

    def wait_briefly():
        try:
            with green.Timeout(0.2):
                return wait()
        except green.Timeout:
            return "timed out"

    def hold():
        with client.lock("killed"):
            green.sleep(60)

    lease = client.lock("busy").acquire()
    assert results([green.spawn(wait_briefly)]) == ["timed out"]
    until(lambda: waiters("busy") == 0)
    victim, patient, holder = green.spawn(wait), green.spawn(wait), green.spawn(hold)
    until(lambda: waiters("busy") == 2 and client.lock("killed").locked())
    victim.kill()
    holder.kill()
    until(lambda: waiters("busy") == 1 and not client.lock("killed").locked())
    lease.release()
    assert results([patient]) == ["entered"]


globals()[scenario]()
early.release()
until(lambda: not list(client.list()))
