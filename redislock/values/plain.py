"""Values with no declared type."""

import math
from typing import Any, Protocol

import msgspec

LARGEST_VALUE = 8 * 2**20
INTEGERS = range(-(2**63), 2**64)  # redislock 0.1 would read a wider one as a float


class Codec(Protocol):
    """Turns values into bytes and back. The `json`, `msgpack` and `pickle` modules all fit."""

    def dumps(self, value: Any, /) -> bytes | str: ...
    def loads(self, data: bytes, /) -> Any: ...


class Mismatch(TypeError):
    """A part of a value is not what it should be. The path grows as this passes through each container."""

    path = ""

    def within(self, step: str) -> "Mismatch":
        self.path = step + self.path
        return self

    def __str__(self) -> str:
        return f"value{self.path} {self.args[0]}"


class TooLong(ValueError):
    """A string that no limit could allow. It is not encoded: msgspec crashes if memory runs out."""


class ExactJson:
    """JSON that refuses what would come back as something else.

    The one exception is text marked as safe HTML, which comes back as `str`. Templates return it,
    and without the mark it is only escaped again.
    """

    loads: Any = staticmethod(msgspec.json.decode)

    @staticmethod
    def dumps(value: Any) -> bytes:
        try:
            check_plain(value, "pass type= or declare a return type that says so", html=True)
            return msgspec.json.encode(value, enc_hook=str.__str__)
        except RecursionError:
            raise Mismatch("contains itself, or is nested too deeply") from None


def check_plain(value: Any, advice: str, html: bool = False) -> None:
    kind = type(value)
    if kind is str:
        check_text(value)
    elif kind is dict or kind is list:
        for key, part in value.items() if kind is dict else enumerate(value):
            if kind is dict and type(key) is not str:
                raise Mismatch(f"has a key of type {type(key).__name__}, which JSON would change: {advice}")
            try:
                check_plain(part, advice, html)
            except Mismatch as error:
                raise error.within(f"[{key!r:.60}]") from None
    elif kind is int:
        if not INTEGERS.start <= value < INTEGERS.stop:
            raise Mismatch(f"is an integer of more than 64 bits, which JSON would change: {advice}")
    elif kind is float:
        if not math.isfinite(value):
            raise Mismatch(f"is {value}, which JSON would change: {advice}")
    elif not (value is None or kind is bool or (html and _is_html(value))):
        raise Mismatch(f"is of type {kind.__name__}, which JSON would change: {advice}")


def is_plain(value: object) -> bool:
    try:
        check_plain(value, "")
    except (Mismatch, RecursionError):
        return False
    return True


def check_text(text: str) -> None:
    if len(text) > LARGEST_VALUE:
        raise TooLong(f"has a string of {len(text):,} characters")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Mismatch("has a lone surrogate, which UTF-8 cannot hold") from None


def _is_html(value: object) -> bool:
    return isinstance(value, str) and hasattr(value, "__html__") and not hasattr(type(value), "__members__")
