"""A cache's settings and one call's options, checked."""

import enum
import itertools
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict

from ..locks import mistakes
from ..locks.keys import Keyspace, encode_name
from ..locks.options import Duration, Options, milliseconds, seconds, shown, timeout_seconds
from ..runtime import T
from ..values import Codec
from . import entries
from .bloom import BaseFilter
from .entries import Packed, Stamps, Tags

MOST_TAGS = 100
Ttl = Duration | Callable[[T], Duration | None] | None


class _Missing(enum.Enum):  # unlike object(), it is itself after pickling
    NOT_GIVEN = enum.auto()


NOT_GIVEN: Any = _Missing.NOT_GIVEN


@dataclass(frozen=True, slots=True)
class Settings:
    scope: list[str]
    keyspace: Keyspace
    local_size: int
    jitter: float
    none_ttl: float
    outage_ttl: float
    max_loads: int
    loader: Options  # of the lease that a load runs under
    writer: Options


class StoreOptions(TypedDict, total=False):
    type: object
    tags: Iterable[str]


class ReadOptions(StoreOptions, total=False):
    stale: Duration
    refresh_early: Duration
    sliding: bool
    timeout: Duration | None


def checked_tags(tags: Iterable[str]) -> Tags:
    if isinstance(tags, str | bytes) or not isinstance(tags, Iterable):
        raise TypeError(f'tags must be a list of strings, such as ["shop:3"], not {shown(tags)}')
    given = list(itertools.islice(tags, MOST_TAGS + 1))
    if len(given) > MOST_TAGS:
        raise ValueError(f"a value may have at most {MOST_TAGS} tags")
    for tag in given:
        encode_name(tag, "a tag")
    return tuple(dict.fromkeys(given))


class Policy:
    __slots__ = (
        "_ttl_of", "bloom", "codec", "fallback", "plain", "refresh_early", "settings", "slide", "stale",
        "timeout", "ttl",
    )  # fmt: skip

    def __init__(
        self,
        settings: Settings,
        ttl: Ttl[Any],
        codec: Codec,
        *,
        stale: Duration = 0,
        refresh_early: Duration = 0,
        sliding: bool = False,
        timeout: Duration | None = None,
        fallback: Any = NOT_GIVEN,
        bloom: BaseFilter | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            raise mistakes.unknown(
                unknown, [*ReadOptions.__annotations__, "ttl", "fallback", "bloom"], "the cache"
            )
        self.settings, self.codec, self.fallback, self.bloom = settings, codec, fallback, bloom
        self._ttl_of = ttl if callable(ttl) else None
        self.ttl = math.inf if ttl is None or callable(ttl) else seconds("ttl", ttl, 0.001)
        self.stale = seconds("stale", stale)
        self.refresh_early = seconds("refresh_early", refresh_early)
        self.timeout = timeout_seconds(timeout)
        self.slide = self.ttl + self.stale if sliding else 0.0
        if bloom and bloom._client._scope != settings.scope:
            raise ValueError(
                f"filter {bloom.name!r} may be on another server or database; give it the cache's client"
            )
        if ttl is None and (stale or refresh_early or sliding):
            raise ValueError("stale, refresh_early and sliding need a ttl")
        if sliding and self._ttl_of:
            raise ValueError("sliding needs a ttl that is a duration, not a function")
        if self.refresh_early >= self.ttl * (1 - settings.jitter):
            raise ValueError(
                "refresh_early must be shorter than ttl less its jitter, or every hit would load"
            )
        # Whether a bare GET tells all that a hit needs to know.
        self.plain = not (stale or refresh_early or sliding or settings.local_size)

    def pack(self, key: str, value: Any, stamps: Stamps) -> Packed:
        """It runs the user's codec and ttl function."""
        entry = entries.encode(key, value, self.codec, math.ceil(self.stale * 1000), bool(stamps))
        fresh = min(self.ttl, self.settings.none_ttl) if value is None else self._ttl_for(value)
        if fresh == math.inf:
            return Packed(entry, fresh, b"0", entries.write_stamps(stamps))
        fresh *= 1 - random.random() * self.settings.jitter  # never longer than was asked for
        life = milliseconds(fresh if value is None else fresh + self.stale)
        return Packed(entry, fresh, life, entries.write_stamps(stamps))

    def _ttl_for(self, value: object) -> float:
        if not self._ttl_of or (ttl := self._ttl_of(value)) is None:
            return self.ttl
        ttl = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        has_expired = isinstance(ttl, int | float) and ttl < 0
        return 0.0 if has_expired else seconds("the result of the ttl function", ttl)
