"""redis-py's `Lock` in the shape of ours, to show that the checker can fail."""

import contextlib
import types

import redis

from redislock import LockTimeout, LockUnavailable

# It has no loss signal, so its holder counts on it until the block ends, with no promise about later.
_LEASE = types.SimpleNamespace(remaining=1e-9)


class RedisPyClient:
    def __init__(self, world, url):
        self._is_async = world.is_async
        self._redis = world.redis.Redis.from_url(url)

    async def _result(self, call):
        return await call if self._is_async else call

    @contextlib.asynccontextmanager
    async def lock(self, name, ttl, timeout, **_options):
        lock = self._redis.lock(name, timeout=ttl, blocking_timeout=timeout, sleep=0.005)
        try:
            if not await self._result(lock.acquire()):
                raise LockTimeout(name)
            yield _LEASE
            await self._result(lock.release())
        except redis.RedisError as error:
            raise LockUnavailable(str(error)) from error

    def stats(self):
        return {"held": 0, "waiting": 0}
