"""Values of the type that a function says it returns, which may be untrue."""

import contextlib
import functools
import inspect
import sys
import typing
from collections import Counter, abc
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, get_args, get_origin

import msgspec

from ..runtime import from_signal_handler
from . import marks
from .declarations import Scope, module_globals
from .plain import Codec, ExactJson, Mismatch, is_plain
from .typed import TypedJson

DEEPEST = 10  # so that a value which contains itself is soon refused
_TYPING = ("typing", "typing_extensions", "types")


def codec_of(function: abc.Callable[..., object]) -> Codec:
    """The codec for a function's results. Call it while decorating, when local classes are in sight."""
    return AnnotatedJson(function, _local_types(_innermost(function)))


class AnnotatedJson:
    def __init__(self, function: abc.Callable[..., object], names: dict[str, object]) -> None:
        self._function, self._names = function, names
        self._typed: TypedJson | None = None
        self._resolved = False
        self._problem = ""
        self._quick_mark: bytes | tuple[()] = ()  # which nothing ends with

    def dumps(self, value: Any) -> bytes:
        typed = self._typed or self._resolve()  # again, since a missing class may be defined by now
        if typed is None:
            try:
                return ExactJson.dumps(_as_base(value))
            except Mismatch as error:
                raise TypeError(f"{error} (the return type was not used: {self._problem})") from None
        mark = b"" if typed.shape.plain or value is None else self._plain_mark
        if is_plain(value):  # whatever the annotation, and as redislock 0.1 writes it
            return msgspec.json.encode(value) + mark
        try:
            return typed.dumps(value)
        except Mismatch as error:
            try:
                return ExactJson.dumps(_as_base(value)) + mark  # which takes safe HTML too
            except Mismatch as plain_error:
                raise (plain_error if typed.shape.plain else error) from None

    def loads(self, data: bytes) -> Any:
        if data.endswith(self._quick_mark):
            return self._read_quickly(data)
        typed = self._typed if self._resolved else self._resolve()
        if typed is not None and data.endswith((typed.typed_mark, typed.quick_mark)):
            return typed.loads(data)
        marks.refuse_typed(data)
        value = msgspec.json.decode(data)
        if typed is None or typed.shape.plain or value is None or data.endswith(self._plain_mark):
            return value
        # Nothing says whether the function returned this, or something typed that looks like it.
        read = typed.shape.read(value)
        if not is_plain(read) or read != value:
            raise ValueError("the value was stored with no type")
        return value

    def _resolve(self) -> TypedJson | None:
        """Threads may race here, and reach the same result."""
        try:
            scope = self._scope()
            typed = TypedJson(self._annotation(scope), scope)
            self._read_quickly, self._plain_mark = typed.read_quickly, typed.fingerprint + marks.PLAIN
            self._quick_mark, self._typed = typed.quick_mark, typed  # last, for other threads to see
        except Exception as error:
            if from_signal_handler(error):
                raise
            self._problem = str(error)
        self._resolved = True
        return self._typed

    def _scope(self) -> Scope:
        inner, names = _innermost(self._function), dict(self._names)
        if inspect.isfunction(inner):
            for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # not yet assigned
                    names[name] = cell.cell_contents
        names |= {each.__name__: each for each in getattr(inner, "__type_params__", ())}
        return Scope(getattr(inner, "__globals__", {}), names)

    def _annotation(self, scope: Scope) -> object:
        annotation = getattr(_innermost(self._function), "__annotations__", {}).get("return", Any)
        kind = scope.evaluate(scope.evaluate(annotation))  # twice, for quotes in a module that postpones them
        with contextlib.suppress(Exception):  # msgspec and pickle need the names inside it resolved too
            holder = SimpleNamespace(__annotations__={"return": kind})
            kind = typing.get_type_hints(holder, scope.module, dict(scope.names))["return"]
        if get_origin(kind) in (abc.Awaitable, abc.Coroutine):
            return get_args(kind)[-1]
        return kind

    def __reduce__(self) -> tuple[object, ...]:
        """By type, since the function's name now belongs to its wrapper."""
        typed = self._typed if self._resolved else self._resolve()
        module = getattr(_innermost(self._function), "__module__", None)
        return _restore, (self._annotation(self._scope()) if typed else Any, module)


def _as_base(value: object, depth: int = 0) -> object:
    """Functions often return a `defaultdict` or a framework's own dict or list, and mean the plain one."""
    if depth > DEEPEST or isinstance(value, Counter):
        return value
    if isinstance(value, dict):
        return {key: _as_base(part, depth + 1) for key, part in value.items()}
    return [_as_base(part, depth + 1) for part in value] if isinstance(value, list) else value


def _restore(kind: object, module: str | None) -> Codec:
    def function() -> None: ...

    function.__annotations__["return"], function.__module__ = kind, module or ""
    return AnnotatedJson(function, module_globals(module))


def _innermost(function: Any) -> Any:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _innermost(function.func)
    if inspect.ismethod(function):
        return _innermost(function.__func__)
    if not inspect.isroutine(function) and callable(function) and inspect.isfunction(type(function).__call__):
        return _innermost(type(function).__call__)
    return function


def _local_types(function: object) -> dict[str, object]:
    """The types in the functions and class bodies around a definition, while they are still running."""
    names: dict[str, object] = {}
    code = getattr(function, "__code__", None)
    frame: FrameType | None = sys._getframe()
    while frame is not None and code is not None:
        if frame.f_code.co_name != "<module>" and any(each is code for each in frame.f_code.co_consts):
            names = {name: each for name, each in frame.f_locals.items() if _is_type(each)} | names
            code = frame.f_code
        frame = frame.f_back
    return names


def _is_type(value: object) -> bool:
    """Asks only the class, since a lazy proxy would wake at `isinstance`."""
    kind = type(value)
    return issubclass(kind, type | ModuleType | typing.NewType) or kind.__module__ in _TYPING
