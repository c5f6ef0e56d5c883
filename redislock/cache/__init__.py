"""The cache guard: one load per key, however many ask."""

from ..errors import LockError
from ..values import Codec
from .api import AsyncCache, Cache
from .bloom import AsyncBloomFilter, BloomFilter

__all__ = ["AsyncBloomFilter", "AsyncCache", "BloomFilter", "Cache", "Codec", "LoadFailed"]


class LoadFailed(LockError):
    """No longer raised: those who wait for a load get the loader's own exception."""
