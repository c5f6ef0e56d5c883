"""Delayed jobs and write-behind, on renewed and fenced leases."""

from .behind import AsyncWriteBehind, Rows, WriteBehind
from .protocol import Counts, DeadJob
from .queue import AsyncQueue, Queue
from .taking import Job

__all__ = ["AsyncQueue", "AsyncWriteBehind", "Counts", "DeadJob", "Job", "Queue", "Rows", "WriteBehind"]
