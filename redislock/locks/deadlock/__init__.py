"""Cycles of waits, across threads, tasks and processes.

A waiter that holds something says so after a second, beside each lock that it holds (vigil.py). From a wait,
its lock's holders then lead to further waits (protocol.py). graph.py decides which of those can never end.
"""

from .search import cycles_through
from .vigil import FIRST_LOOK, Held, Vigil

__all__ = ["FIRST_LOOK", "Held", "Vigil", "cycles_through"]
