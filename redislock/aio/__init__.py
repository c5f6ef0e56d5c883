"""The driver for asyncio."""

from .api import AsyncClient, AsyncLease, AsyncLock

__all__ = ["AsyncClient", "AsyncLease", "AsyncLock"]
