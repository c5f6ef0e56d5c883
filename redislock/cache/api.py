"""The public classes. Each pair differs only in how it waits."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeVar, Unpack

from ..core.client import BaseClient, Function
from ..core.decorator import Template
from ..core.keys import Keyspace
from ..core.options import PATIENCE, SHORTEST_TTL, Duration, Options, count, seconds, timeout_seconds
from .bloom import BaseFilter
from .entries import Codec, ExactJson, decode
from .guard import Guard, Load
from .plans import Plan, carry_out, carry_out_async
from .policy import NOT_GIVEN, Policy, ReadOptions, Settings

T = TypeVar("T")


class BaseCache:
    _asynchronous: ClassVar[bool]

    def __init__(
        self,
        client: BaseClient[Any],
        *,
        prefix: str = "cache:",
        local_size: int = 0,
        codec: Codec | None = None,
        jitter: float = 0.1,
        none_ttl: Duration = 10,
        lease_ttl: Duration = 10,
        max_loads: int = 8,
    ) -> None:
        if getattr(client, "_asynchronous", None) != self._asynchronous:
            raise TypeError("Cache takes a redislock.Client, and AsyncCache a redislock.AsyncClient")
        if isinstance(jitter, bool) or not isinstance(jitter, int | float) or not 0 <= jitter < 1:
            raise ValueError(f"jitter is a share of the ttl, from 0 to below 1, not {jitter!r}")
        if codec is not None and not (hasattr(codec, "dumps") and hasattr(codec, "loads")):
            raise TypeError("a codec needs dumps() and loads()")
        lease_ttl = seconds("lease_ttl", lease_ttl, SHORTEST_TTL)
        loader = Options(lease_ttl, label="load")
        loader.outage = PATIENCE  # a reader can go to the database instead
        self._client: Any = client
        self._codec = codec or ExactJson()
        self._settings = Settings(
            Keyspace(prefix),
            self._codec,
            count("local_size", local_size, 0, 10**8),
            jitter,
            seconds("none_ttl", none_ttl, 0.001),
            count("max_loads", max_loads, 1, 10**4),
            loader=loader,
            writer=Options(lease_ttl, label="write"),
        )
        self._plain_policy = functools.lru_cache(64, typed=True)(functools.partial(Policy, self._settings))
        self._guards: dict[Any, Guard] = {}

    def _guard(self) -> Guard:
        """Each process and event loop has its own."""
        engine = self._client._engine()
        guard = self._guards.get(engine)
        if guard is None or engine.closed:
            engine.require_open()
            engine.require("a cache")
            with engine.runtime.mutex:
                self._guards = {each: its for each, its in self._guards.items() if not each.closed}
                guard = self._guards.setdefault(engine, Guard(engine, self._settings))
        return guard

    def _policy(self, ttl: Duration | None, options: ReadOptions) -> Policy:
        return Policy(self._settings, ttl, **options) if options else self._plain_policy(ttl)

    def _write(self, guard: Guard, key: str, writer: Load, ttl: Any, timeout: Duration | None) -> Plan[Any]:
        policy = None if ttl is NOT_GIVEN else self._plain_policy(ttl)
        return guard.write(key, writer, timeout_seconds(timeout), policy)

    def _get(self, key: str, load: Load, policy: Policy) -> Any:
        raise NotImplementedError

    def cached(
        self, key: str, *, ttl: Duration | None, **options: Unpack[ReadOptions]
    ) -> Callable[[Function], Function]:
        """Decorates a function as the loader of `key`, whose `{fields}` come from its arguments."""
        policy = self._policy(ttl, options)

        def decorate(function: Any) -> Any:
            if inspect.iscoroutinefunction(function) != self._asynchronous:
                raise TypeError("Cache.cached decorates a `def`, and AsyncCache.cached an `async def`")
            template = Template(key, function)

            def get(*args: Any, **kwargs: Any) -> Any:
                return self._get(template.fill(args, kwargs), lambda: function(*args, **kwargs), policy)

            async def get_async(*args: Any, **kwargs: Any) -> Any:
                return await get(*args, **kwargs)

            return functools.wraps(function)(get_async if self._asynchronous else get)

        return decorate


class Cache(BaseCache):
    """A guard in front of a database, for threads."""

    _asynchronous = False

    def get_or_load(
        self, key: str, load: Callable[[], T], *, ttl: Duration | None, **options: Unpack[ReadOptions]
    ) -> T:
        """The cached value. On a miss, one caller in the whole fleet runs `load()` and the rest wait."""
        value: T = self._get(key, load, self._policy(ttl, options))
        return value

    def _get(self, key: str, load: Load, policy: Policy) -> Any:
        guard = self._guard()
        if self._settings.local_size and (entry := guard.local.get(key)):
            return decode(entry, self._codec)
        found = guard.engine.runtime.run(guard.read(key, policy))
        if policy.is_hit(found):
            return decode(found.entry, self._codec)
        return carry_out(guard.engine.runtime, guard.resolve(key, load, policy, found))

    def invalidate(self, key: str) -> None:
        """Removes the value, and keeps any load under way from storing its own. Raises if it cannot."""
        guard = self._guard()
        guard.engine.runtime.run(guard.invalidate(key))

    def write(
        self,
        key: str,
        writer: Callable[[], T],
        *,
        ttl: Duration | None = NOT_GIVEN,
        timeout: Duration | None = None,
    ) -> T:
        """Runs `writer()` under the key's lock, with the value removed. Given a `ttl`, caches its result."""
        guard = self._guard()
        result: T = carry_out(guard.engine.runtime, self._write(guard, key, writer, ttl, timeout))
        return result

    def warm(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Mapping[str, Any]],
        *,
        ttl: Duration | None,
    ) -> int:
        """Loads the keys that have no value, in batches. Returns how many it stored."""
        guard = self._guard()
        return carry_out(guard.engine.runtime, guard.warm(keys, load_many, self._plain_policy(ttl)))


class AsyncCache(BaseCache):
    """A guard in front of a database, for asyncio."""

    _asynchronous = True

    async def get_or_load(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        ttl: Duration | None,
        **options: Unpack[ReadOptions],
    ) -> T:
        """The cached value. On a miss, one caller in the whole fleet runs `load()` and the rest wait."""
        value: T = await self._get(key, load, self._policy(ttl, options))
        return value

    async def _get(self, key: str, load: Load, policy: Policy) -> Any:
        guard = self._guard()
        if self._settings.local_size and (entry := guard.local.get(key)):
            return decode(entry, self._codec)
        runtime: Any = guard.engine.runtime
        found = await runtime.run_here(guard.read(key, policy))
        if policy.is_hit(found):
            return decode(found.entry, self._codec)
        return await carry_out_async(runtime, guard.resolve(key, load, policy, found))

    async def invalidate(self, key: str) -> None:
        """Removes the value, and keeps any load under way from storing its own. Raises if it cannot."""
        guard = self._guard()
        runtime: Any = guard.engine.runtime
        await runtime.run(guard.invalidate(key), finish=True)

    async def write(
        self,
        key: str,
        writer: Callable[[], Awaitable[T]],
        *,
        ttl: Duration | None = NOT_GIVEN,
        timeout: Duration | None = None,
    ) -> T:
        """Runs `writer()` under the key's lock, with the value removed. Given a `ttl`, caches its result."""
        guard = self._guard()
        result: T = await carry_out_async(guard.engine.runtime, self._write(guard, key, writer, ttl, timeout))
        return result

    async def warm(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Awaitable[Mapping[str, Any]]],
        *,
        ttl: Duration | None,
    ) -> int:
        """Loads the keys that have no value, in batches. Returns how many it stored."""
        guard = self._guard()
        return await carry_out_async(
            guard.engine.runtime, guard.warm(keys, load_many, self._plain_policy(ttl))
        )


class BloomFilter(BaseFilter):
    """The keys that exist, for a `Client`. Until `build` has ended, it lets every key through."""

    _asynchronous = False

    def build(self, load_keys: Callable[[], Iterable[str]]) -> None:
        """Starts afresh with all the keys that `load_keys()` gives."""
        engine = self._client._engine()
        carry_out(engine.runtime, self._build(engine, load_keys))

    def add(self, key: str) -> None:
        self.add_many([key])

    def add_many(self, keys: Iterable[str]) -> None:
        engine = self._client._engine()
        carry_out(engine.runtime, self._add(engine, keys))

    def remove(self, key: str) -> None:
        """Takes back one addition. Never remove a key more often than it was added."""
        self._client._run(self._remove(self._client._engine(), key))

    def might_contain(self, key: str) -> bool:
        return bool(self._client._run(self._test(self._client._engine(), key)))


class AsyncBloomFilter(BaseFilter):
    """The keys that exist, for an `AsyncClient`. Until `build` has ended, it lets every key through."""

    _asynchronous = True

    async def build(self, load_keys: Callable[[], Awaitable[Iterable[str]] | Iterable[str]]) -> None:
        """Starts afresh with all the keys that `load_keys()` gives."""
        engine = self._client._engine()
        await carry_out_async(engine.runtime, self._build(engine, load_keys))

    async def add(self, key: str) -> None:
        await self.add_many([key])

    async def add_many(self, keys: Iterable[str]) -> None:
        engine = self._client._engine()
        await carry_out_async(engine.runtime, self._add(engine, keys))

    async def remove(self, key: str) -> None:
        """Takes back one addition. Never remove a key more often than it was added."""
        await self._client._run(self._remove(self._client._engine(), key))

    async def might_contain(self, key: str) -> bool:
        return bool(await self._client._run(self._test(self._client._engine(), key)))
