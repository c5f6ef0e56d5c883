"""A signal handler's exception, such as a task's time limit, is never taken for a value that does not fit."""

import itertools
import signal
import sys
from dataclasses import dataclass

import pydantic
import pytest

from redislock.values import codec_for


class TimeLimit(Exception):
    pass


@dataclass
class Link:
    url: pydantic.HttpUrl


@pytest.fixture
def time_limit():
    def handler(_number, _frame):
        raise TimeLimit

    earlier = signal.signal(signal.SIGUSR1, handler)
    yield
    signal.signal(signal.SIGUSR1, earlier)


def signalled(function, argument, nth):
    """Calls it, with a signal at its nth inner call. Says whether it got that far."""
    calls = itertools.count()

    def profile(frame, event, _argument):
        is_ours = event == "call" and frame.f_code.co_name in ("read", "write")
        if is_ours and next(calls) == nth:
            signal.raise_signal(signal.SIGUSR1)

    try:
        sys.setprofile(profile)
        function(argument)
    except TimeLimit:
        return True
    finally:
        sys.setprofile(None)
    assert next(calls) <= nth, "the exception was swallowed"
    return False


@pytest.mark.parametrize(
    ("kind", "value"),
    [(list[int | None], [1]), (list[Link | None], [Link(pydantic.HttpUrl("https://shop.example/"))])],
)
def test_it_reaches_the_caller_of_dumps_and_loads(time_limit, kind, value):
    codec = codec_for(kind)
    for function, argument in ((codec.dumps, value), (codec.loads, codec.dumps(value).rstrip())):
        nth = 0
        while signalled(function, argument, nth):
            nth += 1
        assert nth
