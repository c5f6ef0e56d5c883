"""Tests a user's rights by putting a lock of our own through everything that a lock does."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from ...api.client import Client
from ...errors import LockError, LockTimeout
from .. import views
from .findings import Finding, Level
from .primary import Primary

TTL = 10.0  # whatever a refusal leaves behind is soon gone
LONGEST_WAIT = 3.0
ACL_FIX = "give this user the ACL line on redislock's deployment page, for this prefix"


def trial(primary: Primary) -> Iterator[Finding]:
    client, name = primary.client, primary.unused_name()
    client._engine()[0].history.turn_off()  # its force-release is only a test
    try:
        with client.lock(name, ttl=TTL, timeout=0) as lease:
            lease.extend(TTL)
            pushes = _pushes(primary)
        _hand_over(client, name)
        _share(client, name)
    except LockError as error:
        yield Finding.of_error("locking", Level.RISK, error, ACL_FIX)
        return
    yield Finding("locking", Level.OK, "a test lock was taken, renewed, handed over, shared and freed")
    yield pushes
    if primary.ask("SCAN", 0, "COUNT", 1) is None:
        yield Finding("listing", Level.WARNING, "SCAN is refused, so list and watch fail", "allow +scan")


def _hand_over(client: Client, name: str) -> None:
    lock = client.lock(name, ttl=TTL, timeout=LONGEST_WAIT)
    with ThreadPoolExecutor(1) as thread:
        with lock:
            with contextlib.suppress(LockTimeout):
                thread.submit(lock.acquire, 0.02).result()  # joins the queue, and leaves it
            waiter = thread.submit(lock.acquire)
            _soon(lambda: waiter.done() or views.look_up(client, name).waiters)
        waiter.result().release()


def _share(client: Client, name: str) -> None:
    lock = client.lock(name, ttl=TTL, timeout=0, shared=True)
    first, second = lock.acquire(), lock.acquire()
    first.extend(TTL)
    client.force_release(name, first.token)
    second.release()
    if client.inspect(name):  # a release that is refused does not raise
        raise LockError("the test lock could not be released")


def _pushes(primary: Primary) -> Finding:
    subscriber, channel = primary.node.subscriber, primary.node.site.owner.channel
    _soon(lambda: subscriber.address or subscriber.is_closed)
    if primary.ask("PUBLISH", channel, "") and primary.ask("PUBSUB", "NUMSUB", channel):
        return Finding("pushes", Level.OK, "waiters and holders are told at once")
    detail = "pub/sub does not work, so waiters poll and a holder learns of a force-release late"
    return Finding("pushes", Level.WARNING, detail, ACL_FIX)


def _soon(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
