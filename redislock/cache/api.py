"""The public classes. They differ only in how they wait."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, Never, Unpack, cast, overload

from ..api.client import Arguments, AsyncClient, Client
from ..drivers.awaiting import AsyncDriver
from ..drivers.threaded import NoThread
from ..drivers.threads import ThreadDriver
from ..locks.keys import encode_name
from ..locks.options import Duration
from ..runtime import Steps, T
from .base import BaseCache, TagsByKey, given, tags_by_key, without_none
from .batches import resolve_many, warm
from .bloom import BaseFilter
from .entries import Tags, decode
from .guard import Guard, Load
from .policy import NOT_GIVEN, Policy, ReadOptions, Ttl, checked_tags
from .signatures import AsyncDecorator, Decorator, F
from .store import Visit

Operation = Callable[[Guard, Visit, *Arguments], Steps[T]]


class Cache(BaseCache[ThreadDriver, Client]):
    """Cache stampede protection, for threads: one caller loads a missing key, and the rest wait."""

    _client_type = Client

    @overload
    def get_or_load(
        self,
        key: str,
        load: Callable[[], T],
        *,
        ttl: Ttl[T],
        bloom: None = None,
        **options: Unpack[ReadOptions],
    ) -> T: ...
    @overload
    def get_or_load(
        self,
        key: str,
        load: Callable[[], T],
        *,
        ttl: Ttl[T],
        fallback: F,
        bloom: None = None,
        **options: Unpack[ReadOptions],
    ) -> T | F: ...
    @overload
    def get_or_load(
        self,
        key: str,
        load: Callable[[], T],
        *,
        ttl: Ttl[T],
        bloom: BaseFilter | None,
        **options: Unpack[ReadOptions],
    ) -> T | None: ...
    @overload
    def get_or_load(
        self,
        key: str,
        load: Callable[[], T],
        *,
        ttl: Ttl[T],
        fallback: F,
        bloom: BaseFilter | None,
        **options: Unpack[ReadOptions],
    ) -> T | F | None: ...
    def get_or_load(self, key: str, load: Load, *, ttl: Ttl[Any], **options: Any) -> Any:
        """The cached value. On a miss, one caller in the whole fleet runs `load()` and the rest wait."""
        tags = checked_tags(options.pop("tags")) if "tags" in options else ()
        return self._get(key, tags, load, self._policy(ttl, options))

    @overload
    def cached(
        self, key: str, *, ttl: Ttl[Any], bloom: None = None, **options: Unpack[ReadOptions]
    ) -> Decorator[Never]: ...
    @overload
    def cached(
        self, key: str, *, ttl: Ttl[Any], fallback: F, bloom: None = None, **options: Unpack[ReadOptions]
    ) -> Decorator[F]: ...
    @overload
    def cached(
        self, key: str, *, ttl: Ttl[Any], bloom: BaseFilter | None, **options: Unpack[ReadOptions]
    ) -> Decorator[None]: ...
    @overload
    def cached(
        self,
        key: str,
        *,
        ttl: Ttl[Any],
        fallback: F,
        bloom: BaseFilter | None,
        **options: Unpack[ReadOptions],
    ) -> Decorator[F | None]: ...
    def cached(self, key: str, *, ttl: Ttl[Any], **options: Any) -> Any:
        """Decorates a function as the loader of `key`. `{fields}` there and in `tags` are its arguments."""
        return self._cached(key, ttl, options)

    def _get(self, key: str, tags: Tags, load: Load, policy: Policy) -> Any:
        try:
            guard, driver = self._guard()
        except NoThread:  # as when Redis is down, but with nothing to make callers share the load
            has_fallback = policy.fallback is not NOT_GIVEN
            return (
                policy.fallback if has_fallback else decode(policy.pack(key, load(), {}).entry, policy.codec)
            )
        if type(key) is not str:
            encode_name(key, "a cache key")
        if (
            self._settings.local_size
            and (value := self._hit(guard.local.get(key, tags), policy)) is not NOT_GIVEN
        ):
            return value
        found = driver.run_here(guard.reader.read(key, tags, policy))
        if (value := self._fresh_hit(found, policy)) is not NOT_GIVEN:
            return value
        return self._run(Guard.resolve, key, tags, load, policy, found)

    def _run(self, operation: Operation[*Arguments, T], *arguments: *Arguments) -> T:
        (guard, driver), visit = self._guard(), Visit()
        return driver.run_here(operation(guard, visit, *arguments), partial(guard.leave, visit))

    def get_many(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Mapping[str, T | None]],
        *,
        ttl: Ttl[T],
        type: object = None,
        tags: TagsByKey = (),
        timeout: Duration | None = None,
    ) -> dict[str, T]:
        """The values by key, in order. `load_many` gets the missing keys. Those it lacks are left out."""
        policy = self._policy(ttl, {"type": type} if timeout is None else {"type": type, "timeout": timeout})
        wanted, (guard, driver) = self._wanted(keys, tags), self._guard()
        values, unknown = self._local_hits(guard, wanted, policy)
        found = driver.run_here(guard.reader.read_many(unknown, policy)) if unknown else {}
        if rest := self._take_hits(found, values, policy):
            values |= self._run(resolve_many, wanted, load_many, policy, rest)
        return without_none(wanted, values)

    def invalidate(self, key: str = NOT_GIVEN, *more: str) -> None:
        """Removes each value, and keeps any load under way from storing its own. Raises if it cannot."""
        self._run(Guard.invalidate, given(key, more))

    def invalidate_tag(self, tag: str = NOT_GIVEN, *more: str) -> None:
        """Voids every value that has such a tag, and every load of one under way. Raises if it cannot."""
        self._run(Guard.invalidate_tags, given(tag, more))

    def write(
        self,
        key: str,
        writer: Callable[[], T],
        *,
        ttl: Ttl[T] = NOT_GIVEN,
        type: object = None,
        tags: Iterable[str] = (),
        timeout: Duration | None = None,
    ) -> T:
        """Runs `writer()` under the key's lock, with the value removed. Given a `ttl`, caches its result."""
        policy = self._write_policy(ttl, type, its_tags := checked_tags(tags))
        return cast(T, self._run(Guard.write, key, its_tags, writer, timeout, policy))

    def warm(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Mapping[str, T]],
        *,
        ttl: Ttl[T],
        type: object = None,
        tags: TagsByKey = (),
    ) -> int:
        """Loads the keys that have no value, in batches. Returns how many it stored."""
        return self._run(warm, keys, tags_by_key(tags), load_many, self._policy(ttl, {"type": type}))


class AsyncCache(BaseCache[AsyncDriver, AsyncClient]):
    """Cache stampede protection, for asyncio and trio: one caller loads a missing key, and the rest wait."""

    _client_type = AsyncClient

    @overload
    async def get_or_load(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        ttl: Ttl[T],
        bloom: None = None,
        **options: Unpack[ReadOptions],
    ) -> T: ...
    @overload
    async def get_or_load(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        ttl: Ttl[T],
        fallback: F,
        bloom: None = None,
        **options: Unpack[ReadOptions],
    ) -> T | F: ...
    @overload
    async def get_or_load(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        ttl: Ttl[T],
        bloom: BaseFilter | None,
        **options: Unpack[ReadOptions],
    ) -> T | None: ...
    @overload
    async def get_or_load(
        self,
        key: str,
        load: Callable[[], Awaitable[T]],
        *,
        ttl: Ttl[T],
        fallback: F,
        bloom: BaseFilter | None,
        **options: Unpack[ReadOptions],
    ) -> T | F | None: ...
    async def get_or_load(self, key: str, load: Load, *, ttl: Ttl[Any], **options: Any) -> Any:
        """The cached value. On a miss, one caller in the whole fleet runs `load()` and the rest wait."""
        tags = checked_tags(options.pop("tags")) if "tags" in options else ()
        return await self._get(key, tags, load, self._policy(ttl, options))

    @overload
    def cached(
        self, key: str, *, ttl: Ttl[Any], bloom: None = None, **options: Unpack[ReadOptions]
    ) -> AsyncDecorator[Never]: ...
    @overload
    def cached(
        self, key: str, *, ttl: Ttl[Any], fallback: F, bloom: None = None, **options: Unpack[ReadOptions]
    ) -> AsyncDecorator[F]: ...
    @overload
    def cached(
        self, key: str, *, ttl: Ttl[Any], bloom: BaseFilter | None, **options: Unpack[ReadOptions]
    ) -> AsyncDecorator[None]: ...
    @overload
    def cached(
        self,
        key: str,
        *,
        ttl: Ttl[Any],
        fallback: F,
        bloom: BaseFilter | None,
        **options: Unpack[ReadOptions],
    ) -> AsyncDecorator[F | None]: ...
    def cached(self, key: str, *, ttl: Ttl[Any], **options: Any) -> Any:
        """Decorates a function as the loader of `key`. `{fields}` there and in `tags` are its arguments."""
        return self._cached(key, ttl, options)

    async def _get(self, key: str, tags: Tags, load: Load, policy: Policy) -> Any:
        guard, driver = self._guard()
        if type(key) is not str:
            encode_name(key, "a cache key")
        if (
            self._settings.local_size
            and (value := self._hit(guard.local.get(key, tags), policy)) is not NOT_GIVEN
        ):
            return value
        found = await driver.run_here(guard.reader.read(key, tags, policy))
        if (value := self._fresh_hit(found, policy)) is not NOT_GIVEN:
            return value
        return await self._run(Guard.resolve, key, tags, load, policy, found)

    async def _run(self, operation: Operation[*Arguments, T], *arguments: *Arguments) -> T:
        (guard, driver), visit = self._guard(), Visit()
        return await driver.run_here(operation(guard, visit, *arguments), partial(guard.leave, visit))

    async def get_many(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Awaitable[Mapping[str, T | None]]],
        *,
        ttl: Ttl[T],
        type: object = None,
        tags: TagsByKey = (),
        timeout: Duration | None = None,
    ) -> dict[str, T]:
        """The values by key, in order. `load_many` gets the missing keys. Those it lacks are left out."""
        policy = self._policy(ttl, {"type": type} if timeout is None else {"type": type, "timeout": timeout})
        wanted, (guard, driver) = self._wanted(keys, tags), self._guard()
        values, unknown = self._local_hits(guard, wanted, policy)
        found = await driver.run_here(guard.reader.read_many(unknown, policy)) if unknown else {}
        if rest := self._take_hits(found, values, policy):
            values |= await self._run(resolve_many, wanted, load_many, policy, rest)
        return without_none(wanted, values)

    async def invalidate(self, key: str = NOT_GIVEN, *more: str) -> None:
        """Removes each value, and keeps any load under way from storing its own. Raises if it cannot."""
        await self._run(Guard.invalidate, given(key, more))

    async def invalidate_tag(self, tag: str = NOT_GIVEN, *more: str) -> None:
        """Voids every value that has such a tag, and every load of one under way. Raises if it cannot."""
        await self._run(Guard.invalidate_tags, given(tag, more))

    async def write(
        self,
        key: str,
        writer: Callable[[], Awaitable[T]],
        *,
        ttl: Ttl[T] = NOT_GIVEN,
        type: object = None,
        tags: Iterable[str] = (),
        timeout: Duration | None = None,
    ) -> T:
        """Runs `writer()` under the key's lock, with the value removed. Given a `ttl`, caches its result."""
        policy = self._write_policy(ttl, type, its_tags := checked_tags(tags))
        return cast(T, await self._run(Guard.write, key, its_tags, writer, timeout, policy))

    async def warm(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Awaitable[Mapping[str, T]]],
        *,
        ttl: Ttl[T],
        type: object = None,
        tags: TagsByKey = (),
    ) -> int:
        """Loads the keys that have no value, in batches. Returns how many it stored."""
        return await self._run(warm, keys, tags_by_key(tags), load_many, self._policy(ttl, {"type": type}))
