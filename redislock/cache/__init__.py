"""The cache guard: one load per key, however many ask."""

from ..values import Codec
from .api import AsyncCache, Cache
from .bloom import AsyncBloomFilter, BloomFilter
from .guard import LoadFailed

__all__ = ["AsyncBloomFilter", "AsyncCache", "BloomFilter", "Cache", "Codec", "LoadFailed"]
