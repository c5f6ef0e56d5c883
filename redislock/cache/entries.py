"""A value as it is stored: "rc1 <kind> <ms it may be served stale> <payload>"."""

from dataclasses import dataclass
from typing import Any

from ..errors import LockError
from ..runtime import from_signal_handler
from ..values import LARGEST_VALUE, Codec

PLAIN = b"rc1 v 0 "  # a value that is fresh for as long as its key lives
NOTHING = b"rc1 n 0 "  # the loader returned None
_WRITING = b"rc1 w "


@dataclass(slots=True)
class Found:
    entry: bytes
    fresh_for: float
    valid_at: float  # no invalidation that ended before this moment has been missed


def encode(key: str, value: Any, codec: Codec, stale_ms: int) -> bytes:
    if value is None:
        return NOTHING
    try:
        payload = codec.dumps(value)
    except Exception as error:
        if from_signal_handler(error):
            raise
        raise TypeError(
            f"cannot cache the {type(value).__name__} for {key!r}: {error}; convert it, or pass another codec"
        ) from error
    if isinstance(payload, str):
        payload = payload.encode()
    if (size := len(payload)) > LARGEST_VALUE:
        del payload  # or the traceback would keep it
        raise ValueError(f"the value for {key!r} is {size:,} bytes; the limit is {LARGEST_VALUE:,}")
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
