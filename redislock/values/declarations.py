"""Finds the shape of a declared type."""

import collections
import dataclasses
import enum
import inspect
import sys
import types
import typing
from collections import abc
from typing import Any, get_args, get_origin

import msgspec

from ..runtime import from_signal_handler
from .records import Adapted, Fields, Instance, Keys, Model, Struct
from .scalars import SCALARS, Choice, Derived, Flags
from .shapes import Anything, Either, Items, Later, Row, Shape, Table

_ABSTRACT: dict[object, tuple[type, ...]] = {  # the classes that each may be, the usual one first
    abc.Sequence: (list, tuple),
    abc.MutableSequence: (list,),
    abc.Collection: (list, tuple, set, frozenset),
    abc.Iterable: (list, tuple, set, frozenset),
    abc.Set: (set, frozenset),
    abc.MutableSet: (set,),
}
_QUALIFIERS = ("Annotated", "Final", "Required", "NotRequired", "ReadOnly")


@dataclasses.dataclass(frozen=True)
class Scope:
    """Where a type was written, which says what its names and type variables mean."""

    module: dict[str, Any] = dataclasses.field(default_factory=dict)
    names: abc.Mapping[str, object] = dataclasses.field(default_factory=dict)
    variables: abc.Mapping[object, Shape] = dataclasses.field(default_factory=dict)
    owner: Shape | None = None

    def evaluate(self, kind: Any) -> Any:
        """The text is an annotation from the program's own source, never something stored."""
        module = self.module
        if isinstance(kind, typing.ForwardRef):
            module, kind = module_globals(kind.__forward_module__) or module, kind.__forward_arg__
        if not isinstance(kind, str):
            return kind
        try:
            return eval(kind, dict(module), self.names)
        except Exception as error:
            if from_signal_handler(error):
                raise
            raise TypeError(f"the annotation {kind!r} cannot be resolved: {error}") from None


class Declaration:
    """A type's shape, and a description that changes whenever the meaning of its JSON does."""

    def __init__(self, kind: object, scope: Scope) -> None:
        self.suits_msgspec = True  # unless it might go wrong in a way that one trial does not show
        self._local = dict(scope.names)
        self._known: dict[object, Shape] = {}
        self._definitions: set[str] = set()
        self.shape = self._shape(kind, scope)
        self.description = "\n".join([self.shape.label, *sorted(self._definitions)])

    def _shape(self, kind: Any, scope: Scope) -> Shape:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if isinstance(kind, str | typing.ForwardRef):
            text = kind if isinstance(kind, str) else kind.__forward_arg__
            key = (text, id(scope.module), id(scope.owner))
            return self._recursive(key, text, lambda: self._shape(scope.evaluate(kind), scope))
        if type(origin).__name__ == "TypeAliasType":
            given = [self._shape(arg, scope) for arg in args]
            variables = dict(zip(origin.__type_params__, given, strict=False))
            inner = Scope(
                module_globals(origin.__module__), self._local | {origin.__name__: origin}, variables
            )
            label = _label(origin, given)
            return self._recursive((origin, label), label, lambda: self._shape(origin.__value__, inner))
        if kind is Any or kind is object:
            return Anything()
        if kind is None or kind is typing.LiteralString:
            return SCALARS[type(None) if kind is None else str]
        if kind is typing.Self and scope.owner:
            return scope.owner
        if isinstance(kind, typing.TypeVar):
            return scope.variables.get(kind) or self._shape(kind.__bound__ or Any, scope)
        if isinstance(kind, typing.NewType):
            return self._shape(kind.__supertype__, scope)
        if args and _qualifier(kind):
            return self._shape(args[0], scope)
        if origin is typing.Literal:
            choice = Choice(None, args)
            self._definitions.add(choice.definition)
            return choice
        if origin is typing.Union or origin is types.UnionType:
            return Either(self._shape(arg, scope) for arg in args)
        if not isinstance(origin, type):
            raise TypeError(f"{kind!r:.80} is not a type that can be stored")
        if origin is tuple and hasattr(kind, "__args__") and ... not in args:
            return Row(tuple, [self._shape(arg, scope) for arg in args])
        given = [self._shape(arg, scope) for arg in args if arg is not ...]
        return self._class(origin, given) or self._container(origin, given, args)

    def _recursive(self, key: object, label: str, find: abc.Callable[[], Shape]) -> Shape:
        if key in self._known:
            self._known[key, "inside itself"] = self._known[key]
            return self._known[key]
        later = self._known[key] = Later(label)
        later.target = find()
        del self._known[key]
        if self._known.pop((key, "inside itself"), None):
            self._definitions.add(f"{label} = {later.target.label}")
        return later.target

    def _class(self, kind: Any, given: list[Shape]) -> Shape | None:
        label = _label(kind, given)
        if known := SCALARS.get(kind) or self._known.get((kind, label)):
            return known
        if "<locals>" in kind.__qualname__:  # so that the classes inside it can refer back to it
            self._local.setdefault(kind.__name__, kind)
        if issubclass(kind, enum.Enum):
            choice = Flags(kind) if issubclass(kind, enum.Flag) else Choice(label, list(kind))
            self._definitions.add(f"{label}({choice.definition})")
            return choice
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            row = self._known[kind, label] = Row(kind, [])
            row.items = list(self._fields(kind, row, given, kind._fields).values())
            return row
        shape: Fields
        if issubclass(kind, getattr(sys.modules.get("pydantic.main"), "BaseModel", ())):
            return self._model(kind, label)
        if issubclass(kind, msgspec.Struct):
            shape, names = Struct(kind, label), list(kind.__struct_fields__)
            # msgspec would look for these under other keys, and be content with the defaults.
            self.suits_msgspec &= kind.__struct_fields__ == kind.__struct_encode_fields__
        elif dataclasses.is_dataclass(kind):
            shape, names = Instance(kind, label), [field.name for field in dataclasses.fields(kind)]
        elif hasattr(kind, "__attrs_attrs__"):
            shape, names = Instance(kind, label), [field.name for field in kind.__attrs_attrs__]
        elif hasattr(kind, "__required_keys__"):
            shape, names = Keys(kind, label), list(kind.__annotations__)
        else:
            return next((Derived(kind, base) for base in (str, int, float) if issubclass(kind, base)), None)
        hooked = hasattr(kind, "__post_init__") or hasattr(kind, "__attrs_post_init__")
        self.suits_msgspec &= not (hooked or (isinstance(shape, Instance) and shape.caches_hash))
        self._known[kind, label] = shape
        shape.fields = self._fields(kind, shape, given, names)
        if isinstance(shape, Keys):
            shape.plain = all(field.plain for field in shape.fields.values())
            shape.required = frozenset(name for name in names if self._is_required(kind, name))
            self._definitions.add(f"{label} needs {sorted(shape.required)}")
        return shape

    def _container(self, kind: Any, given: list[Shape], args: tuple[Any, ...]) -> Shape:
        first, second, *_ = *given, Anything(), Anything()
        if kind in _ABSTRACT:
            members = [Items(concrete, first) for concrete in _ABSTRACT[kind]]
            return Either(members, usual=members[0])
        if kind in (list, tuple, set, frozenset, collections.deque):
            return Items(kind, first)
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            return Table(dict, first, second)
        if kind is collections.OrderedDict:
            return Table(kind, first, second)
        if kind is collections.Counter:
            return Table(kind, first, SCALARS[float])
        if kind is collections.defaultdict and args:
            return Table(kind, first, second, factory=get_origin(args[1]) or args[1])
        if "pydantic" in sys.modules and kind.__module__.startswith("pydantic"):
            if stands_for := _pydantic_scalar(kind):
                return stands_for
            if not given and ".v1" not in kind.__module__:
                return Adapted(kind)
        hint = " without its arguments, as in defaultdict[str, list[int]]" * (kind is collections.defaultdict)
        raise TypeError(f"{kind.__name__} is not a type that can be stored{hint}")

    def _model(self, kind: Any, label: str) -> Shape:
        if not kind.__pydantic_complete__:
            kind.model_rebuild(raise_errors=False, _types_namespace=self._local)
        model = self._known[kind, label] = Model(kind, label)
        declared = {name: field.annotation for name, field in kind.model_fields.items()}
        model.fields = self._fields(kind, model, [], declared, declared)
        if kind.model_config.get("use_enum_values"):  # so a field may hold a member's value in its place
            model.fields = {name: Either([field, Anything()]) for name, field in model.fields.items()}
        for name in kind.__private_attributes__:
            try:
                model.private |= self._fields(kind, model, [], [name])
            except TypeError:  # such as a connection, which can still be stored while it is None
                model.private[name] = Anything()
        return model

    def _fields(
        self,
        kind: Any,
        owner: Shape,
        given: list[Shape],
        names: abc.Iterable[str],
        declared: abc.Mapping[str, object] = types.MappingProxyType({}),
    ) -> dict[str, Shape]:
        scopes = dict(self._scopes(kind, owner, given))
        annotations = {base: inspect.get_annotations(base) for base in kind.__mro__}
        fields = {}
        for name in names:
            base = next((base for base in kind.__mro__ if name in annotations[base]), kind)
            try:
                fields[name] = self._shape(declared.get(name, annotations[base].get(name, Any)), scopes[base])
            except TypeError as error:
                raise TypeError(f"{kind.__name__}.{name}: {error}") from None
        self._definitions.add(f"{owner.label}({[(name, field.label) for name, field in fields.items()]})")
        return fields

    def _scopes(self, kind: Any, owner: Shape, given: list[Shape]) -> abc.Iterator[tuple[type, Scope]]:
        """The scope of a class and of each of its bases, which may be generic."""
        nested = {name: member for name, member in vars(kind).items() if isinstance(member, type)}
        parameters = {
            each.__name__: each for each in vars(kind).get("__type_params__", ()) if kind is not object
        }
        variables = dict(zip(vars(kind).get("__parameters__", ()), given, strict=False))
        names = self._local | nested | parameters | {kind.__name__: kind}
        scope = Scope(module_globals(kind.__module__), names, variables, owner)
        yield kind, scope
        written = {get_origin(base): get_args(base) for base in vars(kind).get("__orig_bases__", ())}
        for base in kind.__bases__:
            args = written.get(base, ()) if vars(base).get("__parameters__") else ()
            yield from self._scopes(base, owner, [self._shape(arg, scope) for arg in args])

    def _is_required(self, kind: Any, name: str) -> bool:
        """`__required_keys__` does not see into an annotation that is a string."""
        scope = next(self._scopes(kind, Anything(), []))[1]
        qualifier = _qualifier(scope.evaluate(kind.__annotations__[name]))
        return qualifier == "Required" or (qualifier != "NotRequired" and name in kind.__required_keys__)


def module_globals(module: str | None) -> dict[str, Any]:
    return getattr(sys.modules.get(module or ""), "__dict__", {})


def _label(kind: Any, given: list[Shape]) -> str:
    """With no module, which is `__main__` in one process and not in another."""
    return str(kind.__name__) + (f"[{', '.join(shape.label for shape in given)}]" if given else "")


def _qualifier(kind: object) -> str | None:
    """By name, since typing_extensions has its own."""
    origin = get_origin(kind)
    name = getattr(origin, "__name__", None)
    return name if name in _QUALIFIERS and origin.__module__.startswith("typing") else None


def _pydantic_scalar(kind: type) -> Shape | None:
    """AwareDatetime, PastDate and their like are rules for a value of another class."""
    ending = {"datetime": "Datetime", "date": "Date", "str": "EmailStr"}
    return next((s for s in SCALARS.values() if kind.__name__.endswith(ending.get(s.label, " "))), None)
