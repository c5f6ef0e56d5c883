"""The cache guard: one load per key, however many ask."""

from .api import AsyncCache, Cache
from .bloom import AsyncBloomFilter, BloomFilter
from .entries import Codec
from .guard import LoadFailed

__all__ = ["AsyncBloomFilter", "AsyncCache", "BloomFilter", "Cache", "Codec", "LoadFailed"]
