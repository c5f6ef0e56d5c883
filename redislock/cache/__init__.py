"""The cache guard: one load per key, however many ask."""

from .api import AsyncBloomFilter, AsyncCache, BloomFilter, Cache
from .entries import Codec
from .guard import LoadFailed

__all__ = ["AsyncBloomFilter", "AsyncCache", "BloomFilter", "Cache", "Codec", "LoadFailed"]
