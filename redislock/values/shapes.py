"""A shape takes the values of one declared type to JSON's own types and back. Here are the containers.

Every shape keeps two rules. `write` refuses any class but the declared one, and never gives the same
JSON for two values that differ. `read` builds only what was declared, whatever the JSON says.

An object whose only key starts with "$" is an escape: a form that plain JSON has no word for.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec

from ..runtime import from_signal_handler
from .plain import Mismatch, check_plain


class Shape:
    label: str  # the type, spelled the same in every process
    forms: frozenset[type] = frozenset({type(None), bool, int, float, str, list, dict})  # what `write` gives
    plain = False  # whether the type is one of JSON's own, at every depth

    def write(self, value: Any) -> Any:
        raise NotImplementedError

    def read(self, data: Any) -> Any:
        raise NotImplementedError

    def expect(self, value: object, kind: type) -> None:
        if type(value) is not kind:
            raise self.mismatch(value, kind)

    def mismatch(self, value: object, kind: type | None = None) -> Mismatch:
        advice = "; name the subclass in the type" if kind and isinstance(value, kind) else ""
        return WrongClass(f"is of type {type(value).__name__}, not {self.label}{advice}")


class WrongClass(Mismatch):
    """The value is of another class altogether, so a union should look at its other members."""


def write_part(shape: Shape, value: object, step: str, name: object) -> Any:
    try:
        return shape.write(value)
    except Mismatch as error:
        raise error.within(step.format(name)) from None


def is_escape(data: object) -> bool:
    return type(data) is dict and len(data) == 1 and next(iter(data)).startswith("$")


def refuse_attributes(value: object) -> None:
    if names := getattr(value, "__dict__", {}).keys() - {"__orig_class__"}:
        raise Mismatch(f"has the attribute {min(names)}, which would be lost")


class Anything(Shape):
    label = "Any"
    plain = True

    def write(self, value: Any) -> Any:
        check_plain(value, "declare its type in place of Any")
        return value

    def read(self, data: Any) -> Any:
        return data


class Later(Shape):
    """Stands for a type inside its own definition."""

    target: Shape

    def __init__(self, label: str) -> None:
        self.label = label

    def write(self, value: Any) -> Any:
        return self.target.write(value)

    def read(self, data: Any) -> Any:
        return self.target.read(data)


class Items(Shape):
    """A list, set, deque or tuple of any length."""

    forms = frozenset({list})

    def __init__(self, kind: type, item: Shape) -> None:
        self.kind, self.item = kind, item
        self.label = f"{kind.__name__}[{item.label}]"
        self.plain = kind is list and item.plain

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        refuse_attributes(value)
        if isinstance(value, deque) and value.maxlen is not None:
            raise Mismatch("has a maxlen, which would be lost")
        data = _write_each(repeat(self.item), value)
        return sorted(data, key=msgspec.json.encode) if isinstance(value, set | frozenset) else data

    def read(self, data: Any) -> Any:
        self.expect(data, list)
        return self.kind(map(self.item.read, data))


class Row(Shape):
    """A tuple of fixed length, named or not."""

    forms = frozenset({list})

    def __init__(self, kind: type[tuple[Any, ...]], items: Sequence[Shape]) -> None:
        self.kind, self.items = kind, items
        self.label = f"tuple({', '.join(item.label for item in items)})" if kind is tuple else kind.__name__

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        refuse_attributes(value)
        if len(value) != len(self.items):
            raise Mismatch(f"has {len(value)} items, not {len(self.items)}")
        return _write_each(self.items, value)

    def read(self, data: Any) -> Any:
        self.expect(data, list)
        return tuple.__new__(
            self.kind, [item.read(part) for item, part in zip(self.items, data, strict=True)]
        )


def _write_each(shapes: Iterable[Shape], values: Iterable[object]) -> list[Any]:
    return [write_part(*pair, "[{}]", index) for index, pair in enumerate(zip(shapes, values, strict=False))]


class Table(Shape):
    """A dict: an object if its keys can be text, and otherwise a list of pairs."""

    forms = frozenset({dict})

    def __init__(self, kind: type, key: Shape, item: Shape, factory: Any = None) -> None:
        self.kind, self.key, self.item, self.factory = kind, key, item, factory
        self.label = f"{kind.__name__}[{key.label}, {item.label}]"
        self.key_form = str if str in key.forms else int
        self.plain = kind is dict and key.plain and item.plain and key.forms in ({str}, Shape.forms)
        self.empty: Callable[[], Any] = (lambda: kind(factory)) if kind is defaultdict else kind

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        refuse_attributes(value)
        if isinstance(value, defaultdict) and value.default_factory is not self.factory:
            raise Mismatch("has a default_factory other than the declared class of its values")
        pairs = [
            [write_part(self.key, key, " (a key)", None), write_part(self.item, item, "[{!r:.60}]", key)]
            for key, item in value.items()
        ]
        if all(type(key) is self.key_form for key, _ in pairs):
            data = {str(key): item for key, item in pairs}
            if len(data) == len(pairs) and "$pairs" not in data:
                return data
        return {"$pairs": pairs}

    def read(self, data: Any) -> Any:
        self.expect(data, dict)
        pairs = data["$pairs"] if data.keys() == {"$pairs"} else zip(map(self.key_form, data), data.values())  # noqa: B905
        value = self.empty()
        for key, item in pairs:
            value[self.key.read(key)] = self.item.read(item)
        return value


class Either(Shape):
    """A union. A member that JSON's own types do not tell from the others is written as {"$Cat": ...}."""

    def __init__(self, members: Iterable[Shape], usual: Shape | None = None) -> None:
        ordered = sorted(members, key=lambda member: member.label)  # so that A | B reads B | A
        self.label = " | ".join(member.label for member in ordered)
        self.plain = all(member.plain for member in ordered)
        self.tagged: dict[str, Shape] = {}
        self.bare: list[Shape] = []
        for member in ordered:
            tag = f"${member.label}"
            while tag in self.tagged:
                tag += "'"
            self.tagged[tag] = member
            alone = not any(member.forms & other.forms for other in ordered if other is not member)
            if alone or member.plain or member is usual:
                self.bare.append(member)
        self.forms = frozenset({dict}).union(*(member.forms for member in self.bare))
        self.by_form = {form: [one for one in self.bare if form in one.forms] for form in Shape.forms}

    def write(self, value: Any) -> Any:
        closest = None
        for tag, member in self.tagged.items():
            try:
                data = member.write(value)
            except Mismatch as error:
                if error.path or not isinstance(error, WrongClass):
                    closest = closest or error
            else:
                # Plain members may overlap, which is harmless while the JSON is the value itself.
                bare = member in self.bare and not is_escape(data) and (not member.plain or data == value)
                return data if bare else {tag: data}
        raise closest or self.mismatch(value)

    def read(self, data: Any) -> Any:
        if is_escape(data):
            [(tag, inner)] = data.items()
            if tag in self.tagged:
                return self.tagged[tag].read(inner)
        for member in self.by_form[type(data)]:
            try:
                return member.read(data)
            except Exception as error:
                if from_signal_handler(error):
                    raise
        readings = []  # It was written with no type, and will do if just one member fits.
        for member in self.tagged.values():
            try:
                readings += [] if member in self.bare else [member.read(data)]
            except Exception as error:
                if from_signal_handler(error):
                    raise
        if len(readings) != 1:
            raise Mismatch(f"fits {len(readings)} members of {self.label}")
        return readings[0]
