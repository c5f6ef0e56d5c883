"""The public classes. Each pair differs only in how it waits."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Generic, Unpack, cast

from ..api.base_client import BaseClient
from ..api.base_lease import D
from ..api.client import Arguments, AsyncClient, Client
from ..api.decorator import Function, Template
from ..drivers.awaiting import AsyncDriver
from ..drivers.threaded import NoThread
from ..drivers.threads import ThreadDriver
from ..locks.keys import Keyspace
from ..locks.options import SHORTEST_TTL, Duration, Options, count, seconds, shown
from ..locks.session import Session
from ..runtime import Steps, T
from ..transport import REPLY_TIMEOUT
from ..values import Codec, ExactJson
from .entries import Found, decode
from .guard import Guard, Load
from .policy import NOT_GIVEN, Policy, ReadOptions, Settings
from .store import Visit

Operation = Callable[[Guard, Visit, *Arguments], Steps[T]]


class BaseCache(ABC, Generic[D]):
    _client_type: ClassVar[type]

    def __init__(
        self,
        client: BaseClient[D, Any],
        *,
        prefix: str = "cache:",
        local_size: int = 0,
        codec: Codec | None = None,
        jitter: float = 0.1,
        none_ttl: Duration = 10,
        lease_ttl: Duration = 10,
        max_loads: int = 8,
    ) -> None:
        if not isinstance(client, self._client_type):
            raise TypeError("Cache takes a redislock.Client, and AsyncCache a redislock.AsyncClient")
        if isinstance(jitter, bool) or not isinstance(jitter, int | float) or not 0 <= jitter < 1:
            raise ValueError(f"jitter is a share of the ttl, from 0 to below 1, not {shown(jitter)}")
        if codec is not None and not (hasattr(codec, "dumps") and hasattr(codec, "loads")):
            raise TypeError("a codec needs dumps() and loads()")
        lease_ttl = seconds("lease_ttl", lease_ttl, SHORTEST_TTL)
        loader = Options(lease_ttl, label="load")
        loader.outage = REPLY_TIMEOUT  # a reader can go to the database instead
        self._client: BaseClient[D, Any] = client
        self._codec: Codec = codec or ExactJson()
        self._settings = Settings(
            client._scope,
            Keyspace(prefix),
            self._codec,
            count("local_size", local_size, 0, 10**8),
            jitter,
            seconds("none_ttl", none_ttl, 0.001),
            count("max_loads", max_loads, 1, 10**4),
            loader=loader,
            writer=Options(lease_ttl, label="write"),
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._plain_policy = functools.lru_cache(64, typed=True)(partial(Policy, self._settings))
        self._guards: dict[Session, Guard] = {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_plain_policy", "_guards")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def _guard(self) -> tuple[Guard, D]:
        """Each process and event loop has its own."""
        session, driver = self._client._engine()
        guard = self._guards.get(session)
        if guard is None or session.closed:
            session.require_open()
            with driver.mutex:
                self._guards = {each: its for each, its in self._guards.items() if not each.closed}
                guard = self._guards.setdefault(session, Guard(session, self._settings))
        return guard, driver

    def _policy(self, ttl: Duration | None, options: ReadOptions) -> Policy:
        return Policy(self._settings, ttl, **options) if options else self._plain_policy(ttl)

    def _write_policy(self, ttl: Duration | None) -> Policy | None:
        return None if ttl is NOT_GIVEN else self._plain_policy(ttl)

    def _value(self, entry: bytes | None, policy: Policy) -> Any:
        return policy.fallback if entry is None else decode(entry, self._codec)

    @abstractmethod
    def _get(self, key: str, load: Load, policy: Policy) -> Any: ...

    def cached(
        self, key: str, *, ttl: Duration | None, **options: Unpack[ReadOptions]
    ) -> Callable[[Function], Function]:
        """Decorates a function as the loader of `key`, whose `{fields}` come from its arguments."""
        policy, asynchronous = self._policy(ttl, options), self._client_type is AsyncClient

        def decorate(function: Any) -> Any:
            if inspect.iscoroutinefunction(function) != asynchronous:
                raise TypeError("Cache.cached decorates a `def`, and AsyncCache.cached an `async def`")
            template = Template(key, function)

            def get(*args: Any, **kwargs: Any) -> Any:
                return self._get(template.fill(args, kwargs), lambda: function(*args, **kwargs), policy)

            async def get_async(*args: Any, **kwargs: Any) -> Any:
                return await get(*args, **kwargs)

            return functools.wraps(function)(get_async if asynchronous else get)

        return decorate


class Cache(BaseCache[ThreadDriver]):
    """A guard in front of a database, for threads."""

    _client_type = Client

    def get_or_load(
        self, key: str, load: Callable[[], T], *, ttl: Duration | None, **options: Unpack[ReadOptions]
    ) -> T:
        """The cached value. On a miss, one caller in the whole fleet runs `load()` and the rest wait."""
        value: T = self._get(key, load, self._policy(ttl, options))
        return value

    def _get(self, key: str, load: Load, policy: Policy) -> Any:
        try:
            guard, driver = self._guard()
        except NoThread:  # as when Redis is down, but with nothing to make callers share the load
            return self._value(policy.entry(key, load()) if policy.fallback is NOT_GIVEN else None, policy)
        if self._settings.local_size and (entry := guard.local.get(key)):
            return decode(entry, self._codec)
        found = driver.run_here(guard.read(key, policy))
        if type(found) is Found and found.fresh_for > policy.refresh_early:
            return decode(found.entry, self._codec)
        return self._value(self._run(Guard.resolve, key, load, policy, found), policy)

    def _run(self, operation: Operation[*Arguments, T], *arguments: *Arguments) -> T:
        (guard, driver), visit = self._guard(), Visit()
        return driver.run_here(operation(guard, visit, *arguments), partial(guard.leave, visit))

    def invalidate(self, key: str) -> None:
        """Removes the value, and keeps any load under way from storing its own. Raises if it cannot."""
        self._run(Guard.invalidate, key)

    def write(
        self,
        key: str,
        writer: Callable[[], T],
        *,
        ttl: Duration | None = NOT_GIVEN,
        timeout: Duration | None = None,
    ) -> T:
        """Runs `writer()` under the key's lock, with the value removed. Given a `ttl`, caches its result."""
        return cast(T, self._run(Guard.write, key, writer, timeout, self._write_policy(ttl)))

    def warm(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Mapping[str, Any]],
        *,
        ttl: Duration | None,
    ) -> int:
        """Loads the keys that have no value, in batches. Returns how many it stored."""
        return self._run(Guard.warm, keys, load_many, self._plain_policy(ttl))


class AsyncCache(BaseCache[AsyncDriver]):
    """A guard in front of a database, for asyncio and trio."""

    _client_type = AsyncClient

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
        guard, driver = self._guard()
        if self._settings.local_size and (entry := guard.local.get(key)):
            return decode(entry, self._codec)
        found = await driver.run_here(guard.read(key, policy))
        if type(found) is Found and found.fresh_for > policy.refresh_early:
            return decode(found.entry, self._codec)
        return self._value(await self._run(Guard.resolve, key, load, policy, found), policy)

    async def _run(self, operation: Operation[*Arguments, T], *arguments: *Arguments) -> T:
        (guard, driver), visit = self._guard(), Visit()
        return await driver.run_here(operation(guard, visit, *arguments), partial(guard.leave, visit))

    async def invalidate(self, key: str) -> None:
        """Removes the value, and keeps any load under way from storing its own. Raises if it cannot."""
        await self._run(Guard.invalidate, key)

    async def write(
        self,
        key: str,
        writer: Callable[[], Awaitable[T]],
        *,
        ttl: Duration | None = NOT_GIVEN,
        timeout: Duration | None = None,
    ) -> T:
        """Runs `writer()` under the key's lock, with the value removed. Given a `ttl`, caches its result."""
        return cast(T, await self._run(Guard.write, key, writer, timeout, self._write_policy(ttl)))

    async def warm(
        self,
        keys: Iterable[str],
        load_many: Callable[[list[str]], Awaitable[Mapping[str, Any]]],
        *,
        ttl: Duration | None,
    ) -> int:
        """Loads the keys that have no value, in batches. Returns how many it stored."""
        return await self._run(Guard.warm, keys, load_many, self._plain_policy(ttl))
