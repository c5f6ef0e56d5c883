"""A value as it is stored: "rc1 <kind> <ms it may be served stale> <payload>"."""

from dataclasses import dataclass
from typing import Any, Protocol

import orjson

from ..errors import LockError

LARGEST_VALUE = 8 * 2**20
PLAIN = b"rc1 v 0 "  # a value that is fresh for as long as its key lives
NOTHING = b"rc1 n 0 "  # the loader returned None
_WRITING = b"rc1 w "


@dataclass(slots=True)
class Found:
    entry: bytes
    fresh_for: float
    valid_at: float  # no invalidation that ended before this moment has been missed


class Codec(Protocol):
    """Turns values into bytes and back. The `json`, `msgpack` and `pickle` modules all fit."""

    def dumps(self, value: Any, /) -> bytes | str: ...
    def loads(self, data: bytes, /) -> Any: ...


class ExactJson:
    """JSON that refuses what would come back as something else."""

    loads = staticmethod(orjson.loads)

    @staticmethod
    def dumps(value: Any) -> bytes:
        data = orjson.dumps(value)
        if orjson.loads(data) != value:
            raise TypeError("JSON would change it, as it does a tuple, a datetime, a dataclass or NaN")
        return data


def encode(key: str, value: Any, codec: Codec, stale_ms: int) -> bytes:
    if value is None:
        return NOTHING
    try:
        payload = codec.dumps(value)
    except Exception as error:
        raise TypeError(
            f"cannot cache the {type(value).__name__} for {key!r}: {error}; convert it, or pass another codec"
        ) from error
    if isinstance(payload, str):
        payload = payload.encode()
    if len(payload) > LARGEST_VALUE:
        raise ValueError(f"the value for {key!r} is {len(payload):,} bytes; the limit is {LARGEST_VALUE:,}")
    return b"rc1 v %d %b" % (stale_ms, payload)


def decode(entry: bytes, codec: Codec) -> Any:
    """A new object each time, so that no caller can change what another gets."""
    return None if entry == NOTHING else codec.loads(entry[entry.index(b" ", 6) + 1 :])


def fresh_for(key: str, entry: bytes, ttl_ms: int) -> float | None:
    """Seconds until the entry is stale, which may be negative; None if it holds no value."""
    if entry.startswith(_WRITING):
        return None
    if not entry.startswith((b"rc1 v ", NOTHING)):
        raise LockError(f"cache key {key!r} is stored in a newer format; upgrade redislock, or invalidate it")
    return float("inf") if ttl_ms < 0 else (ttl_ms - int(entry[6 : entry.index(b" ", 6)])) / 1000
