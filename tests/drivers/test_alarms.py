"""Both kinds of alarm, on every Python: each version uses only one of them."""

import os
import threading

import pytest

from redislock.drivers.alarms import Alarm, PipeAlarm

from ..support.deployments import wait_for


@pytest.fixture(params=["lock", "pipe"])
def new_alarm(request):
    return Alarm if request.param == "lock" else lambda _lock: PipeAlarm()


@pytest.fixture
def alarm(new_alarm):
    alarm = new_alarm(threading.Lock())
    alarm.open()
    yield alarm
    alarm.close()


def test_rings_that_came_early_end_one_wait(alarm):
    alarm.ring()
    alarm.ring()
    assert alarm.wait(10)
    assert not alarm.wait(0.01)


def test_another_thread_ends_a_wait(alarm):
    threading.Timer(0.05, alarm.ring).start()
    assert alarm.wait(10)


def test_a_child_leaves_the_pipes_descriptors_alone(monkeypatch):
    alarm = PipeAlarm()
    alarm.open()
    with monkeypatch.context() as in_child:
        in_child.setattr(os, "getpid", os.getppid)
        alarm.ring()
        alarm.close()
    assert not alarm.wait(0)
    alarm.ring()
    assert alarm.wait(10)
    alarm.close()


@pytest.mark.parametrize("world", ["sync"], indirect=True)
async def test_a_client_renews_and_gives_its_descriptors_back(world, new_alarm, monkeypatch):
    made = []

    def make(lock):
        made.append(new_alarm(lock))
        return made[-1]

    monkeypatch.setattr("redislock.drivers.threaded.new_alarm", make)
    client = world.client()
    async with client.lock("a", ttl=0.9) as lease:
        await world.sleep(1)
        assert lease.held
    await client.aclose()
    assert made
    wait_for(lambda: not any(getattr(alarm, "_open_in", 0) for alarm in made))
