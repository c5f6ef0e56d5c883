"""A value as it is stored: "rc1 <kind> <ms it may be served stale> <payload>"."""

import re
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from ..errors import LockError
from ..runtime import from_signal_handler

LARGEST_VALUE = 8 * 2**20
PLAIN = b"rc1 v 0 "  # a value that is fresh for as long as its key lives
NOTHING = b"rc1 n 0 "  # the loader returned None
_WRITING = b"rc1 w "
_MANY_DIGITS = re.compile(rb"\d{19}")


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

    loads: Any = staticmethod(msgspec.json.decode)

    @staticmethod
    def dumps(value: Any) -> bytes:
        data = msgspec.json.encode(value, enc_hook=_plain)
        if len(data) <= LARGEST_VALUE:  # else it is refused for its size
            read = msgspec.json.decode(data)
            if read != value:
                raise TypeError("JSON would change it, as it does a tuple, a datetime, a dataclass or NaN")
            if _MANY_DIGITS.search(data):
                _refuse_wide_integers(read)
        return data


def _plain(value: object) -> object:
    if isinstance(value, str | int):  # of a subclass, such as Django's SafeString
        return str.__str__(value) if isinstance(value, str) else int(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def _refuse_wide_integers(value: object) -> None:
    """redislock 0.1 would read them as floats."""
    if type(value) is int and not -(2**63) <= value < 2**64:
        raise TypeError("JSON would change an integer of more than 64 bits")
    for part in value.values() if type(value) is dict else value if type(value) is list else ():
        _refuse_wide_integers(part)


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
