"""The driver for threads."""

from .api import Client, Lease, Lock

__all__ = ["Client", "Lease", "Lock"]
