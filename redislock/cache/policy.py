"""A cache's settings and one call's options, checked."""

import enum
import math
import random
from dataclasses import dataclass
from typing import Any, TypedDict

from ..locks.keys import Keyspace
from ..locks.options import Duration, Options, milliseconds, seconds, timeout_seconds
from ..values import Codec
from . import entries
from .bloom import BaseFilter


class _Missing(enum.Enum):  # unlike object(), it is itself after pickling
    NOT_GIVEN = enum.auto()


NOT_GIVEN: Any = _Missing.NOT_GIVEN


@dataclass(frozen=True, slots=True)
class Settings:
    scope: list[str]
    keyspace: Keyspace
    codec: Codec
    local_size: int
    jitter: float
    none_ttl: float
    max_loads: int
    loader: Options  # of the lease that a load runs under
    writer: Options


class ReadOptions(TypedDict, total=False):
    stale: Duration
    refresh_early: Duration
    sliding: bool
    timeout: Duration | None
    fallback: Any
    bloom: BaseFilter | None


class Policy:
    __slots__ = (
        "bloom",
        "fallback",
        "plain",
        "refresh_early",
        "settings",
        "sliding",
        "stale",
        "timeout",
        "ttl",
    )

    def __init__(
        self,
        settings: Settings,
        ttl: Duration | None,
        *,
        stale: Duration = 0,
        refresh_early: Duration = 0,
        sliding: bool = False,
        timeout: Duration | None = None,
        fallback: Any = NOT_GIVEN,
        bloom: BaseFilter | None = None,
    ) -> None:
        self.settings, self.sliding, self.fallback, self.bloom = settings, sliding, fallback, bloom
        self.ttl = math.inf if ttl is None else seconds("ttl", ttl, 0.001)
        self.stale = seconds("stale", stale)
        self.refresh_early = seconds("refresh_early", refresh_early)
        self.timeout = timeout_seconds(timeout)
        if bloom and bloom._client._scope != settings.scope:
            raise ValueError(
                f"filter {bloom.name!r} may be on another server or database; give it the cache's client"
            )
        if ttl is None and (stale or refresh_early or sliding):
            raise ValueError("stale, refresh_early and sliding need a ttl")
        if self.refresh_early >= self.ttl * (1 - settings.jitter):
            raise ValueError(
                "refresh_early must be shorter than ttl less its jitter, or every hit would load"
            )
        # Whether a bare GET tells all that a hit needs to know.
        self.plain = not (stale or refresh_early or sliding or settings.local_size)

    def entry(self, key: str, value: Any) -> bytes:
        return entries.encode(key, value, self.settings.codec, math.ceil(self.stale * 1000))

    def lifetime(self, entry: bytes) -> tuple[float, bytes]:
        """Seconds for which a new entry is fresh, and its key's ttl in ms (0 for none)."""
        nothing = entry == entries.NOTHING
        fresh = min(self.ttl, self.settings.none_ttl) if nothing else self.ttl
        if fresh == math.inf:
            return fresh, b"0"
        fresh *= 1 - random.random() * self.settings.jitter  # never longer than was asked for
        return fresh, milliseconds(fresh if nothing else fresh + self.stale)
