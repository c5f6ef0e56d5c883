"""gevent and eventlet, patched in at any moment. The scenarios are in `programs/green.py`."""

import re
import sys

import pytest

from ..support.alone import finish


@pytest.mark.parametrize("scenario", ["exclusion", "own_permit", "renewal", "one_load", "interruptions"])
@pytest.mark.parametrize("when", ["before import", "after import", "after first use"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_it_works_and_is_quiet(host, library, when, scenario):
    done = finish([sys.executable, "-m", "green", library, when, scenario], 20, env=host.environment)
    noise = done.stderr
    # It counts the locks that our real threads still need, and from Python 3.13 one that is not ours.
    if library == "eventlet" and (when == "after first use" or sys.version_info >= (3, 13)):
        noise = re.sub(r"^[123] RLock\(s\) were not greened.*\n", "", noise)
    assert (done.returncode, noise) == (0, ""), done.stderr
