"""Values of a type that the caller gives."""

import contextlib
import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Callable
from typing import Any, get_args, get_origin

import msgspec

from ..runtime import from_signal_handler
from . import marks
from .declarations import Declaration, Scope
from .plain import LARGEST_VALUE, Codec, Mismatch

_encode, _decode = msgspec.json.encode, msgspec.json.decode


class TypedJson:
    """The shape writes every value and can read it. msgspec reads much faster, but not always exactly,
    so `dumps` tries it on each value, and the mark tells `loads` whether it may be used.
    """

    def __init__(self, kind: Any, scope: Scope) -> None:
        self._kind = kind
        kind = _without_none(kind)
        declaration = Declaration(kind, scope)
        self.shape = declaration.shape
        self.fingerprint = marks.fingerprint(declaration.description)
        self.quick_mark, self.typed_mark = self.fingerprint + marks.QUICK, self.fingerprint + marks.TYPED
        self.read_quickly: Callable[[bytes], Any] = self._read
        self._has_decoder = False
        if declaration.suits_msgspec:
            with contextlib.suppress(Exception):
                self.read_quickly, self._has_decoder = msgspec.json.Decoder(kind).decode, True

    def __reduce__(self) -> tuple[object, ...]:
        return codec_for, (self._kind,)

    def dumps(self, value: Any) -> bytes:
        if value is None:
            return b"null"
        try:
            data = self._write(value)
        except RecursionError:
            raise Mismatch("contains itself, or is nested too deeply") from None
        if len(data) > LARGEST_VALUE:  # it will be refused for its size
            return data + self.typed_mark
        # No two values are written alike, so one that is written like the original is the same as it.
        try:
            if self._has_decoder and self._write(self.read_quickly(data)) == data:
                return data + self.quick_mark
        except Exception as error:
            if from_signal_handler(error):
                raise
        try:
            same = self._write(self._read(data)) == data
        except Exception as error:
            if from_signal_handler(error):
                raise
            raise Mismatch(f"could not be read back as {self.shape.label}: {error!r}") from error
        if not same:
            raise Mismatch(f"would change when read back as {self.shape.label}")
        return data + self.typed_mark

    def loads(self, data: bytes) -> Any:
        if data.endswith(self.quick_mark):
            return self.read_quickly(data)
        if not data.endswith(self.typed_mark):
            marks.refuse_typed(data)
            if data == b"null":
                return None
        return self._read(data)

    def _write(self, value: object) -> bytes:
        return _encode(self.shape.write(value))

    def _read(self, data: bytes) -> Any:
        return self.shape.read(_decode(data))


def _without_none(kind: Any) -> Any:
    """Any codec takes a None on its own, so `Product` and `Product | None` share their values."""
    if get_origin(kind) not in (typing.Union, types.UnionType):
        return kind
    return functools.reduce(operator.or_, [arg for arg in get_args(kind) if arg is not type(None)])


def codec_for(kind: object) -> Codec:
    """The codec for values of this type, or None. Raises TypeError if the type cannot be stored."""
    try:
        hash(kind)
    except TypeError:  # for the metadata of an Annotated
        kind = _Unhashable(_key(kind), kind)
    return _codec(kind)


@dataclasses.dataclass(frozen=True)
class _Unhashable:
    key: object
    kind: object = dataclasses.field(compare=False)


def _key(kind: object) -> object:
    origin, args = get_origin(kind), get_args(kind)
    if origin is typing.Annotated:
        return _key(args[0])
    if args:
        return origin, *map(_key, args)
    return type(kind), kind if isinstance(kind, typing.Hashable) else repr(kind)


@functools.lru_cache(maxsize=512)  # `A | B` may get the codec of `B | A`, which writes and reads the same
def _codec(kind: object) -> TypedJson:
    return TypedJson(kind.kind if isinstance(kind, _Unhashable) else kind, Scope())
