"""How free-threaded Python's threads are started, on every Python."""

import threading
from unittest import mock

import pytest

from redislock.drivers.threads import ThreadDriver

from ..support.deployments import wait_for


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr("redislock.drivers.base.IS_FREE_THREADED", True)
    return ThreadDriver()


def test_the_caller_does_not_wait_for_the_start(driver):
    has_returned, start, threads = threading.Event(), threading.Thread.start, []
    with mock.patch.object(threading.Thread, "start", lambda self: has_returned.wait(5) and start(self)):
        driver.start_thread(lambda: threads.append(threading.current_thread()), "test")
        has_returned.set()
        (thread,) = wait_for(threads.copy)
    # A thread that `threading` did not start has a finalizer, which can hang the interpreter's exit.
    assert (type(thread), thread.name, thread.daemon) == (threading.Thread, "redislock-test", True)


def test_one_spare_thread_is_enough(driver):
    has_run = threading.Event()
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        driver.start_thread(has_run.set, "test")
        assert has_run.wait(10)
