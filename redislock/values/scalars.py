"""The shapes of values that have no parts."""

import base64
import enum
import ipaddress
import math
import pathlib
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from .plain import INTEGERS, Mismatch, check_text
from .shapes import Shape, refuse_attributes


class Primitive(Shape):
    """As in typing, an int will do for a float, and a bool for an int. Each comes back as it was."""

    plain = True

    def __init__(self, kind: type, *others: type) -> None:
        self.kind, self.label, self.forms = kind, kind.__name__, frozenset({kind, *others})

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind not in self.forms:
            raise self.mismatch(value, self.kind)
        if kind is str:
            check_text(value)
        elif kind is int and value not in INTEGERS:
            return {"$int": hex(value)}
        elif kind is float and not math.isfinite(value):
            return {"$float": str(value)}
        return value

    def read(self, data: Any) -> Any:
        if type(data) in self.forms:
            return data
        match data:
            case {"$int": str(text)} if int in self.forms:
                return int(text, 16)
            case {"$float": str(text)} if float in self.forms:
                return float(text)
        raise self.mismatch(data)


class Text(Shape):
    forms = frozenset({str})

    def __init__(self, kind: type, show: Callable[[Any], str], parse: Callable[[str], object]) -> None:
        self.kind, self.label, self.show, self.parse = kind, kind.__name__, show, parse

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        return self.show(value)

    def read(self, data: Any) -> Any:
        if type(data) is not str:
            raise self.mismatch(data)
        return self.parse(data)


class Derived(Shape):
    """A declared subclass of str, int or float."""

    def __init__(self, kind: type, base: Any) -> None:
        self.kind, self.label, self.base, self.inner = kind, kind.__name__, base, SCALARS[base]
        self.forms = self.inner.forms

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        refuse_attributes(value)
        return self.inner.write(self.base.__getnewargs__(value)[0])

    def read(self, data: Any) -> Any:
        return self.base.__new__(self.kind, self.inner.read(data))


class Choice(Shape):
    """An enum or a Literal. Members are written by value where JSON can tell them apart so."""

    def __init__(self, name: str | None, members: Sequence[object]) -> None:
        names = [_name(member) for member in members]
        forms = [member.value if isinstance(member, enum.Enum) else member for member in members]
        simple = all(type(form) is str or form is None or _is_small(form) for form in forms)
        if not simple or len({(type(form), form) for form in forms}) < len(forms):
            forms = list(names)
        self.members = {(type(form), form): member for form, member in zip(forms, members, strict=True)}
        self.written = {(type(member), _name(member)): form for (_, form), member in self.members.items()}
        self.definition = ", ".join(sorted(f"{a}={b!r}" for a, b in zip(names, forms, strict=True)))
        self.label = name or f"Literal[{', '.join(sorted(names))}]"
        self.forms = frozenset(map(type, forms))
        self.kinds = frozenset(map(type, members))
        self.plain = all(form is member for (_, form), member in self.members.items())

    def write(self, value: Any) -> Any:
        if type(value) not in self.kinds:
            raise self.mismatch(value)
        try:
            return self.written[type(value), _name(value)]
        except KeyError:
            raise Mismatch(f"is not one of {self.label}") from None

    def read(self, data: Any) -> Any:
        return self.members[type(data), data]


def _name(member: object) -> str:
    return f"{type(member).__name__}.{member.name}" if isinstance(member, enum.Enum) else repr(member)


def _is_small(form: object) -> bool:
    return type(form) is bool or (type(form) is int and form in INTEGERS)


class Flags(Shape):
    forms = frozenset({int})

    def __init__(self, kind: type[enum.Flag]) -> None:
        self.kind, self.label = kind, kind.__name__
        self.definition = str(sorted((name, member.value) for name, member in kind.__members__.items()))

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        return SCALARS[int].write(value.value)

    def read(self, data: Any) -> Any:
        return self.kind(SCALARS[int].read(data))


def _show_clock(value: datetime | time) -> str:
    """ISO 8601, and then what that leaves out: 2024-10-27T02:30:00+01:00[Europe/Paris]~ for a fold."""
    text, zone = value.isoformat(), value.tzinfo
    if type(zone) is ZoneInfo and zone.key:
        text += f"[{zone.key}]"
    elif zone is not None and zone.utcoffset(None) is None:
        raise Mismatch(
            f"has a time zone of type {type(zone).__name__}; use a named ZoneInfo or a fixed offset"
        )
    return text + "~" * value.fold


def _clock(kind: type[datetime] | type[time]) -> Text:
    def parse(text: str) -> datetime | time:
        if text[-1] not in "]~":
            return kind.fromisoformat(text)
        iso, _, zone = text.rstrip("]~").partition("[")
        value = kind.fromisoformat(iso)
        return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=int(text[-1] == "~"))

    return Text(kind, _show_clock, parse)


def _binary(kind: type) -> Text:
    return Text(
        kind,
        lambda value: base64.b64encode(value).decode(),
        lambda text: kind(base64.b64decode(text, validate=True)),
    )


_PRINTABLE: list[type] = [
    *(Decimal, UUID, pathlib.PurePosixPath, pathlib.PureWindowsPath, type(pathlib.Path())),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv6Address, ipaddress.IPv6Network),
]
SCALARS: dict[type, Shape] = {
    type(None): Primitive(type(None)),
    bool: Primitive(bool),
    int: Primitive(int, bool),
    float: Primitive(float, int, bool),
    str: Primitive(str),
    bytes: _binary(bytes),
    bytearray: _binary(bytearray),
    datetime: _clock(datetime),
    time: _clock(time),
    date: Text(date, date.isoformat, date.fromisoformat),
    timedelta: Text(timedelta, msgspec.to_builtins, lambda text: msgspec.convert(text, timedelta)),
    **{kind: Text(kind, str, kind) for kind in _PRINTABLE},
}
SCALARS[pathlib.Path] = SCALARS[type(pathlib.Path())]
