import runpy
import sys
import time

import pytest

from redislock.runtime import clock


@pytest.mark.skipif(sys.platform != "linux", reason="other systems name their clocks differently")
def test_the_clock_counts_suspend(monkeypatch):
    """A test cannot suspend the machine, so it shows a copy of the module the clocks of one that was."""
    with monkeypatch.context() as patch:
        patch.setattr(time, "clock_gettime", lambda which: 3600.0 if which == time.CLOCK_BOOTTIME else 1.0)
        now = runpy.run_path(clock.__file__)["now"]
        assert now() == 3600
