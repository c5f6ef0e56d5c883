"""An exception from a signal handler, at any instruction, comes out as it is and leaves nothing renewed.

`make environments` runs the same with 10,000 signals.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

import redislock
from redislock.drivers.thread_wire import SocketWire

from ..support.alone import alone
from ..support.deployments import wait_for
from .storm import CASES, end_loops, run_storm


@pytest.mark.parametrize(("group", "replicas"), CASES)
@pytest.mark.parametrize("interface", ["sync", "async"])
def test_a_handler_raises_at_random_moments(interface, group, replicas):
    run_storm(interface == "async", group, replicas, signals=150, seed=1)


def test_ctrl_c_anywhere_in_the_library_ends_the_event_loop(server):
    alone(end_loops, server.url, 40, 1, within=30)


def test_ctrl_c_spares_a_connection_that_another_thread_is_using(proxy, db, monkeypatch):
    def interrupt(*_arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with redislock.Client(proxy.url) as client, client.lock("a") as lease, ThreadPoolExecutor() as pool:
        lease.call("SET", "count", 0)
        proxy.hold_replies_from(b"INCR")
        bystander = pool.submit(lease.call, "INCR", "count")
        wait_for(lambda: db.get("count") == b"1")
        monkeypatch.setattr(SocketWire, "borrow", interrupt)
        with pytest.raises(KeyboardInterrupt):
            lease.call("GET", "count")
        proxy.resume()
        assert bystander.result() == 1
