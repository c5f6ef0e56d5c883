"""The shapes of values with named fields.

An object is restored, not constructed: its validators, converters and `__post_init__` have run once
already, and a second run might change it.
"""

import functools
import sys
from collections.abc import Collection, Mapping
from types import MemberDescriptorType
from typing import Any

import msgspec

from ..runtime import from_signal_handler
from .plain import Mismatch
from .shapes import Anything, Shape, write_part

_ANY = Anything()
_ATTRS_HASH = "_attrs_cached_hash"
_set = object.__setattr__


class Fields(Shape):
    """`fields` is filled in afterwards, since a field may be of this same type."""

    forms = frozenset({dict})

    def __init__(self, kind: Any, label: str) -> None:
        self.kind, self.label = kind, label
        self.fields: dict[str, Shape] = {}

    def write_fields(self, value: object) -> dict[str, Any]:
        data = {}
        for name, shape in self.fields.items():
            if not hasattr(value, name):
                raise Mismatch(f"has no {name}")
            data[name] = write_part(shape, getattr(value, name), ".{}", name)
        return data

    def read_fields(self, data: Any, notes: Collection[str] = ()) -> dict[str, Any]:
        if type(data) is not dict or (
            len(data) != len(self.fields) and data.keys() - self.fields - set(notes)
        ):
            raise Mismatch(f"does not have the fields of {self.label}")
        return {name: shape.read(data[name]) for name, shape in self.fields.items()}

    def undeclared(self, attributes: Mapping[str, object]) -> dict[str, Any]:
        """Attributes beside the fields, less those that look after themselves."""
        return {
            name: write_part(_ANY, part, ".{}", name)
            for name, part in attributes.items()
            if name not in self.fields
            and name not in ("__orig_class__", "__pydantic_initialised__", _ATTRS_HASH)
            and not isinstance(getattr(self.kind, name, None), functools.cached_property)
        }


class Keys(Fields):
    """A TypedDict."""

    required: frozenset[str] = frozenset()

    def write(self, value: Any) -> Any:
        self._check(value)
        return {name: write_part(self.fields[name], part, "[{!r}]", name) for name, part in value.items()}

    def read(self, data: Any) -> Any:
        self._check(data)
        return {name: self.fields[name].read(part) for name, part in data.items()}

    def _check(self, value: Any) -> None:
        self.expect(value, dict)
        if missing := self.required - value.keys():
            raise Mismatch(f"lacks the key {min(missing)!r} of {self.label}")
        for name in value:
            if type(name) is not str or name not in self.fields:
                raise Mismatch(f"has the key {name!r:.60}, which {self.label} does not declare")


class Instance(Fields):
    """A dataclass or an attrs class."""

    def __init__(self, kind: Any, label: str) -> None:
        super().__init__(kind, label)
        made_by_attrs = hasattr(kind, "__attrs_attrs__")  # whose other slots are caches
        self.slots = [
            name
            for base in (() if made_by_attrs else kind.__mro__)
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        ]
        self.caches_hash = _ATTRS_HASH in getattr(getattr(kind.__hash__, "__code__", None), "co_names", ())

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        data = self.write_fields(value)
        slots = {name: getattr(value, name) for name in self.slots if hasattr(value, name)}
        if others := self.undeclared(getattr(value, "__dict__", {}) | slots):
            data["$others"] = others
        return data

    def read(self, data: Any) -> Any:
        value = object.__new__(self.kind)
        for name, part in self.read_fields(data, ["$others"]).items():
            _set(value, name, part)
        if "$others" in data:
            for name, part in data["$others"].items():
                _set(value, name, part)
        if self.caches_hash:
            _set(value, _ATTRS_HASH, None)
        return value


class Struct(Fields):
    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        if others := self.undeclared(getattr(value, "__dict__", {})):
            raise Mismatch(f"has the attribute {min(others)}, which would be lost")
        return self.write_fields(value)

    def read(self, data: Any) -> Any:
        value = self.kind(**self.read_fields(data))  # the only way to make one
        if hasattr(value, "__post_init__"):
            for name, part in self.read_fields(data).items():
                msgspec.structs.force_setattr(value, name, part)
        return value


class Model(Fields):
    """A pydantic model, with all the state that its `==` and `exclude_unset` look at."""

    def __init__(self, kind: Any, label: str) -> None:
        super().__init__(kind, label)
        self.private: dict[str, Shape] = {}
        self.takes_extra = kind.model_config.get("extra") == "allow"
        self.is_root = kind.__pydantic_root_model__

    def write(self, value: Any) -> Any:
        self.expect(value, self.kind)
        data = self.write_fields(value)
        if value.model_fields_set != self.fields.keys():
            data["$set"] = sorted(value.model_fields_set)
        if value.__pydantic_extra__:
            data["$extra"] = write_part(_ANY, value.__pydantic_extra__, ".model_extra", None)
        if value.__pydantic_private__ is not None:
            data["$private"] = {
                name: write_part(self.private.get(name, _ANY), part, ".{}", name)
                for name, part in value.__pydantic_private__.items()
            }
        if others := self.undeclared(vars(value)):
            data["$others"] = others
        return data

    def read(self, data: Any) -> Any:
        state = self.read_fields(data, ("$set", "$extra", "$private", "$others"))
        value = object.__new__(self.kind)
        _set(value, "__pydantic_fields_set__", set(data.get("$set", state)))
        _set(value, "__dict__", state | data["$others"] if "$others" in data else state)
        private = None
        if self.private or "$private" in data:
            private = {
                name: self.private.get(name, _ANY).read(part) for name, part in data["$private"].items()
            }
        if private is not None or not self.is_root:
            _set(value, "__pydantic_private__", private)
        if not self.is_root:
            _set(value, "__pydantic_extra__", data.get("$extra", {} if self.takes_extra else None))
        return value


class Adapted(Shape):
    """A type that only pydantic knows, such as HttpUrl or EmailStr."""

    def __init__(self, kind: type) -> None:
        self.kind, self.label = kind, kind.__name__
        self.adapter = sys.modules["pydantic"].TypeAdapter(kind)

    def write(self, value: Any) -> Any:
        if hasattr(value, "get_secret_value"):
            raise Mismatch("is a secret, which would be stored as clear text; leave it out")
        try:
            data = msgspec.json.decode(self.adapter.dump_json(value, warnings="error"))
            read = self.read(data)
        except Exception as error:
            if from_signal_handler(error):
                raise
            raise self.mismatch(value) from None
        if type(read) is not type(value) or read != value:
            raise Mismatch(f"would be changed by pydantic, as a {self.label}")
        return data

    def read(self, data: Any) -> Any:
        return self.adapter.validate_json(msgspec.json.encode(data))
