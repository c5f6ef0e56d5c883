"""A value as it is stored: "rc1 <kind> <ms it may be served stale> <payload>".

An entry with tags has its stamps in a key of their own, and must still be one that version 0.1 reads. So it
is marked only by a zero before that number, or if it is None by having a payload.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, final

import msgspec

from ..errors import LockError
from ..runtime import from_signal_handler
from ..values import LARGEST_VALUE, Codec, TooLong, loads_evolved

PLAIN = b"rc1 v 0 "  # a value that is fresh for as long as its key lives
NOTHING = b"rc1 n 0 "  # the loader returned None
_WRITING = b"rc1 w "
Tags = tuple[str, ...]
Stamps = dict[str, str]  # the version of each tag, from before the value was loaded
_STAMPS = msgspec.json.Decoder(Stamps)


@dataclass(slots=True)
class Found:
    entry: bytes
    fresh_for: float
    valid_at: float  # no invalidation that ended before this moment has been missed


class Packed(NamedTuple):
    """A value that is ready to store."""

    entry: bytes
    fresh_for: float  # 0: it is not to be stored
    ttl_ms: bytes  # of its key; 0 for none
    stamps: bytes = b""


@final
class Unreadable(NamedTuple):
    """In place of a value, which may have been stored by other code."""

    error: Exception


def encode(key: str, value: Any, codec: Codec, stale_ms: int, is_tagged: bool) -> bytes:
    if value is None and not is_tagged:
        return NOTHING
    try:
        payload = b"null" if value is None else codec.dumps(value)
    except TooLong as error:
        raise ValueError(f"the value for {key!r} {error}; the limit is {LARGEST_VALUE:,} bytes") from None
    except Exception as error:
        if from_signal_handler(error):
            raise
        raise TypeError(f"cannot cache the {type(value).__name__} for {key!r}: {error}") from error
    if isinstance(payload, str):
        payload = payload.encode()
    if (size := len(payload)) > LARGEST_VALUE:
        del payload  # or the traceback would keep it
        raise ValueError(f"the value for {key!r} is {size:,} bytes; the limit is {LARGEST_VALUE:,}")
    return NOTHING + payload if value is None else b"rc1 v %b%d %b" % (b"0" * is_tagged, stale_ms, payload)


def decode(entry: bytes, codec: Codec) -> Any:
    """A new object each time, so that no caller can change what another gets; or `Unreadable`."""
    try:
        if entry.startswith(PLAIN):
            return codec.loads(entry[8:])
        return None if entry.startswith(NOTHING) else codec.loads(entry[entry.index(b" ", 6) + 1 :])
    except Exception as error:
        if from_signal_handler(error):
            raise
        return Unreadable(error)


def decode_unsaved(key: str, entry: bytes, codec: Codec) -> Any:
    """A write-behind cannot be loaded again, so it is fitted to a type that has changed."""
    try:
        return None if entry.startswith(NOTHING) else loads_evolved(codec, entry[len(PLAIN) :])
    except Exception as error:
        if from_signal_handler(error):
            raise
        raise LockError(
            f"the unsaved value of cache key {key!r} does not fit the type; set it again"
        ) from error


def is_whole(entry: bytes) -> bool:
    """Whether it has no tags and no stale time, so that a hit needs to know nothing more."""
    return entry.startswith(PLAIN) or entry == NOTHING


def is_tagged(entry: bytes) -> bool:
    return entry.startswith((b"rc1 v 0", NOTHING)) and not is_whole(entry)


def write_stamps(stamps: Stamps) -> bytes:
    return msgspec.json.encode(stamps) if stamps else b""


def read_stamps(stored: bytes) -> Stamps | None:
    try:
        return _STAMPS.decode(stored)
    except msgspec.DecodeError:  # as when they have been evicted
        return None


def fresh_for(key: str, entry: bytes, ttl_ms: int) -> float | None:
    """Seconds until the entry is stale, which may be negative; None if it holds no value."""
    if entry.startswith(_WRITING):
        return None
    if not entry.startswith((b"rc1 v ", NOTHING)):
        raise LockError(f"cache key {key!r} is stored in a newer format; upgrade redislock, or invalidate it")
    return float("inf") if ttl_ms < 0 else (ttl_ms - int(entry[6 : entry.index(b" ", 6)])) / 1000
