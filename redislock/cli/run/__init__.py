"""`redislock run`: flock for a fleet.

Three processes take part. This one, the wrapper, holds the lease and supervises. The job is the command,
in a process group of its own. The keeper kills the job if the wrapper is killed or frozen.
"""

from .wrapper import run

__all__ = ["run"]
