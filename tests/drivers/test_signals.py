"""An exception from a signal handler, at any instruction, comes out as it is and leaves nothing renewed.

`make environments` runs the same with 10,000 signals.
"""

import pytest

from ..support.alone import alone
from .storm import CASES, end_loops, run_storm


@pytest.mark.parametrize(("group", "replicas"), CASES)
@pytest.mark.parametrize("interface", ["sync", "async"])
def test_a_handler_raises_at_random_moments(interface, group, replicas):
    run_storm(interface == "async", group, replicas, signals=150, seed=1)


def test_ctrl_c_anywhere_in_the_library_ends_the_event_loop(server):
    alone(end_loops, server.url, 40, 1, within=30)
