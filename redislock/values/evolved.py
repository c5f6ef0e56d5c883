"""Reading a value that an earlier or later version of its type wrote, for values that cannot be loaded again.

A new field takes its default, and one that is no longer declared is dropped. Both at once may be a renaming,
which would lose data silently, so that is refused.
"""

import contextlib
import dataclasses
from typing import Any

import msgspec

from .plain import Codec, Mismatch
from .records import Fields, Keys, Model
from .shapes import Either, Items, Later, Row, Shape, Table, is_escape
from .typed import TypedJson


def loads_evolved(codec: Codec, data: bytes) -> Any:
    if type(codec) is not TypedJson or data.endswith((codec.quick_mark, codec.typed_mark)) or data == b"null":
        return codec.loads(data)
    return codec.shape.read(_fitted(codec.shape, msgspec.json.decode(data)))


def _fitted(shape: Shape, data: Any) -> Any:
    """The JSON that today's type would have written."""
    match shape, data:
        case Later(), _:
            return _fitted(shape.target, data)
        case Fields(), dict():
            return _fitted_fields(shape, data)
        case Items(), list():
            return [_fitted(shape.item, part) for part in data]
        case Row(), list() if len(data) == len(shape.items):
            return list(map(_fitted, shape.items, data))
        case Table(), {"$pairs": pairs}:
            return {"$pairs": [[_fitted(shape.key, key), _fitted(shape.item, item)] for key, item in pairs]}
        case Table(), dict():
            return {key: _fitted(shape.item, item) for key, item in data.items()}
        case Either(), dict() if is_escape(data) and (tag := next(iter(data))) in shape.tagged:
            return {tag: _fitted(shape.tagged[tag], data[tag])}
        case Either(), _ if len(members := shape.by_form[type(data)]) == 1:
            return _fitted(members[0], data)
    return data


def _fitted_fields(shape: Fields, data: dict[str, Any]) -> dict[str, Any]:
    new = [name for name in shape.fields if name not in data]
    gone = [name for name in data if name not in shape.fields and not name.startswith("$")]
    if new and gone:
        raise Mismatch(
            f"has {gone[0]!r:.60} and lacks {new[0]!r}, so a field of {shape.label} may be renamed"
        )
    fitted = {
        name: _fitted(shape.fields[name], part) if name in shape.fields else part
        for name, part in data.items()
        if name not in gone and name != "$set"
    }
    if isinstance(shape, Model):  # it knows which fields were given
        fitted["$set"] = [name for name in data.get("$set", data) if name in shape.fields]
    for name in () if isinstance(shape, Keys) else new:
        fitted[name] = shape.fields[name].write(_default(shape, name))
    return fitted


def _default(shape: Fields, name: str) -> object:
    kind = shape.kind
    field: Any
    if hasattr(kind, "model_fields"):
        if not (field := kind.model_fields[name]).is_required():
            return field.get_default(call_default_factory=True)
    elif hasattr(kind, "__attrs_attrs__"):
        default = next(each.default for each in kind.__attrs_attrs__ if each.name == name)
        with contextlib.suppress(TypeError):  # a factory that takes self
            if type(default).__name__ != "_Nothing":
                return default.factory() if type(default).__name__ == "Factory" else default
    else:
        fields: Any = (
            dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else msgspec.structs.fields(kind)
        )
        field, absent = (
            next(each for each in fields if each.name == name),
            (dataclasses.MISSING, msgspec.NODEFAULT),
        )
        if not any(field.default_factory is each for each in absent):
            return field.default_factory()
        if not any(field.default is each for each in absent):
            return field.default
    raise Mismatch(f"lacks {name!r}, for which {shape.label} has no default")
