"""What `Cache` and `AsyncCache` have in common: everything but the waiting."""

import functools
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from ..api.base_client import BaseClient
from ..api.base_lease import D
from ..api.client import AsyncClient
from ..api.decorator import Template
from ..locks.keys import Keyspace, encode_name
from ..locks.options import SHORTEST_TTL, Duration, Options, count, seconds, shown
from ..locks.session import Session
from ..runtime import notice_fork
from ..transport import REPLY_TIMEOUT
from ..values import Codec, ExactJson, codec_for, codec_of
from .batches import MOST_KEYS, TagsOf, several
from .counts import Tally
from .entries import Found, Tags, Unreadable, decode
from .guard import Guard, Load
from .policy import NOT_GIVEN, Policy, Settings, Ttl, checked_tags
from .reader import Reading

C = TypeVar("C", bound=BaseClient[Any, Any])
TagsByKey = Iterable[str] | Callable[[str], Iterable[str]]


class BaseCache(ABC, Generic[D, C]):
    _client_type: ClassVar[type]

    def __init__(
        self,
        client: C,
        *,
        prefix: str = "cache:",
        local_size: int = 0,
        codec: Codec | None = None,
        jitter: float = 0.1,
        none_ttl: Duration = 10,
        lease_ttl: Duration = 10,
        outage_ttl: Duration = 0,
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
        self._own_codec = codec
        self._settings = Settings(
            client._scope,
            Keyspace(prefix),
            count("local_size", local_size, 0, 10**8),
            jitter,
            seconds("none_ttl", none_ttl, 0.001),
            seconds("outage_ttl", outage_ttl),
            count("max_loads", max_loads, 1, 10**4),
            loader=loader,
            writer=Options(lease_ttl, label="write"),
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._codec: Codec = self._own_codec or ExactJson()
        self._plain_policy: Callable[..., Policy] = functools.lru_cache(256, typed=True)(
            partial(_policy, self._settings, self._codec)
        )
        self._guards: dict[Session, Guard] = {}
        self._tally = Tally(self._settings.keyspace.prefix.decode())

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_codec", "_plain_policy", "_guards", "_tally")
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def stats(self) -> dict[str, int]:
        """Totals by key, for this cache in this process: `hits`, `misses`, `loads`; and `waits`, by call."""
        notice_fork()
        counts = self._tally.own
        return {"hits": counts.hits, "misses": counts.misses, "loads": counts.loads, "waits": counts.waits}

    def _guard(self) -> tuple[Guard, D]:
        """Each process and event loop has its own."""
        session, driver = self._client._engine()
        guard = self._guards.get(session)
        if guard is None or session.closed:
            session.require_open()
            with driver.mutex:
                self._guards = {each: its for each, its in self._guards.items() if not each.closed}
                guard = self._guards.setdefault(session, Guard(session, self._settings, self._tally))
        return guard, driver

    def _policy(self, ttl: Ttl[Any], options: dict[str, Any], codec: Codec | None = None) -> Policy:
        """It takes `type` out of the options. `codec` is for when there is none."""
        if options and (kind := options.pop("type", None)) is not None:
            if self._own_codec:
                raise TypeError("`type` is for the default codec; this cache's own decides what comes back")
            codec = codec_for(kind)
        if options or callable(ttl):
            return Policy(self._settings, ttl, codec or self._codec, **options)
        return self._plain_policy(ttl, codec)

    def _write_policy(self, ttl: Ttl[Any], kind: object, tags: Tags) -> Policy | None:
        if ttl is NOT_GIVEN and (tags or kind is not None):
            raise TypeError(
                "write() caches its result only if it has a ttl; give one, or leave out type and tags"
            )
        return None if ttl is NOT_GIVEN else self._policy(ttl, {"type": kind})

    def _hit(self, entry: bytes | None, policy: Policy) -> Any:
        """`NOT_GIVEN` if there is no entry, or it does not decode."""
        if entry is None or type(value := decode(entry, policy.codec)) is Unreadable:
            return NOT_GIVEN
        self._tally.hit()
        return value

    def _fresh_hit(self, found: Reading, policy: Policy) -> Any:
        """As `_hit`, and `NOT_GIVEN` too if a refresh is due."""
        if type(found) is Found and found.fresh_for > policy.refresh_early:
            return self._hit(found.entry, policy)
        return NOT_GIVEN

    def _wanted(self, keys: Iterable[str], tags: TagsByKey) -> dict[str, Tags]:
        listed = list(itertools.islice(several(keys, "get_many"), MOST_KEYS + 1))
        if len(listed) > MOST_KEYS:
            raise ValueError(f"get_many takes at most {MOST_KEYS:,} keys")
        if set(map(type, listed)) - {str}:
            for key in listed:
                encode_name(key, "a cache key")
        if not callable(tags):
            return dict.fromkeys(listed, checked_tags(tags) if tags else ())
        return {key: checked_tags(tags(key)) for key in listed}

    def _local_hits(
        self, guard: Guard, wanted: dict[str, Tags], policy: Policy
    ) -> tuple[dict[str, Any], dict[str, Tags]]:
        """Those values, and what is still wanted."""
        if not self._settings.local_size:
            return {}, wanted
        values = {key: self._hit(guard.local.get(key, tags), policy) for key, tags in wanted.items()}
        return values, {key: tags for key, tags in wanted.items() if values[key] is NOT_GIVEN}

    def _take_hits(
        self, found: dict[str, Reading], values: dict[str, Any], policy: Policy
    ) -> dict[str, Reading]:
        """Adds them to `values`, and returns the rest."""
        rest, codec = {}, policy.codec
        for key, each in found.items():
            if (
                type(each) is Found
                and each.fresh_for > 0
                and type(value := decode(each.entry, codec)) is not Unreadable
            ):
                values[key] = value
            else:
                rest[key] = each
        self._tally.hit(len(found) - len(rest))
        return rest

    @abstractmethod
    def _get(self, key: str, tags: Tags, load: Load, policy: Policy) -> Any: ...
    @abstractmethod
    def invalidate(self, key: str = NOT_GIVEN, *more: str) -> Any: ...

    def _cached(self, key: str, ttl: Ttl[Any], options: dict[str, Any]) -> Callable[[Any], Any]:
        tags, asynchronous = checked_tags(options.pop("tags", ())), self._client_type is AsyncClient
        self._policy(ttl, dict(options))  # a mistake shows at once

        def decorate(function: Any) -> Any:
            if inspect.iscoroutinefunction(function) != asynchronous:
                raise TypeError("Cache.cached decorates a `def`, and AsyncCache.cached an `async def`")
            template, tag_templates = Template(key, function), [Template(tag, function) for tag in tags]
            policy = self._policy(ttl, dict(options), None if self._own_codec else codec_of(function))

            def get(*args: Any, **kwargs: Any) -> Any:
                its_tags = checked_tags([each.fill(args, kwargs) for each in tag_templates]) if tags else ()
                return self._get(
                    template.fill(args, kwargs), its_tags, lambda: function(*args, **kwargs), policy
                )

            async def get_async(*args: Any, **kwargs: Any) -> Any:
                return await get(*args, **kwargs)

            wrapper: Any = functools.wraps(function)(get_async if asynchronous else get)
            wrapper.invalidate = lambda *args, **kwargs: self.invalidate(template.fill_partly(args, kwargs))
            return wrapper

        return decorate


def _policy(settings: Settings, usual: Codec, ttl: Ttl[Any], codec: Codec | None) -> Policy:
    return Policy(settings, ttl, codec or usual)


def tags_by_key(tags: TagsByKey) -> TagsOf:
    if callable(tags):
        return lambda key: checked_tags(tags(key))
    checked = checked_tags(tags)
    return lambda _key: checked


def given(first: str, more: tuple[str, ...]) -> tuple[str, ...]:
    return more if first is NOT_GIVEN else (first, *more)


def without_none(wanted: dict[str, Tags], values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key in wanted if (value := values[key]) is not None}
