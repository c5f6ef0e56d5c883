"""The signal test of `make test`, with 10,000 signals."""

import math

import pytest

from ..drivers.storm import CASES, end_loops, run_storm
from ..support.alone import alone

# Most go to the sync interface, where a signal can land in any part of the library.
SIGNALS = {"sync": 8000, "async": 2000}


@pytest.mark.parametrize(("group", "replicas"), CASES)
@pytest.mark.parametrize("interface", SIGNALS)
def test_a_handler_raises_at_random_moments(interface, group, replicas):
    run_storm(interface == "async", group, replicas, math.ceil(SIGNALS[interface] / len(CASES)), seed=2)


def test_ctrl_c_anywhere_in_the_library_ends_the_event_loop(server):
    alone(end_loops, server.url, 300, 2, within=100)
