"""Values with no declared type."""

import re
from typing import Any, Protocol

import msgspec

LARGEST_VALUE = 8 * 2**20
_MANY_DIGITS = re.compile(rb"\d{19}")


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
