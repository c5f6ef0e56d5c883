"""The cache's Lua scripts."""

from ..core.scripts import Script

READ = Script("cache_read", "cache_read")
CLAIM = Script("cache_claim", "prelude holders queue cache cache_claim acquire_free acquire")
FILL = Script("cache_fill", "prelude holders queue cache cache_fill")
INVALIDATE = Script("cache_invalidate", "prelude holders queue cache cache_invalidate")
BLOOM = Script("bloom", "bloom")
