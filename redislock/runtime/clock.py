"""The clock of every deadline. It must count suspend: Redis does not sleep with this machine."""

import sys
import time
from collections.abc import Callable
from functools import partial

now: Callable[[], float]
if sys.platform == "linux":
    now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    now = time.monotonic
