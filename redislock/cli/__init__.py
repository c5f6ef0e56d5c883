"""The `redislock` command.

`--help` must be quick, so `entry`, `commands`, `options`, `exits` and `text` import neither redis-py nor
rich. Each command imports the module that does its work.
"""

from .entry import main

__all__ = ["main"]
