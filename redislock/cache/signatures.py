"""For type checkers: what `cached` makes of a function. `fallback` and `bloom` widen its result."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from ..runtime import T

F = TypeVar("F")
P = ParamSpec("P")
Rest = ParamSpec("Rest")
Result_co = TypeVar("Result_co", covariant=True)
Done_co = TypeVar("Done_co", covariant=True)
Extra_co = TypeVar("Extra_co", covariant=True)


class Cached(Protocol[P, Result_co, Done_co]):
    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result_co: ...
    def invalidate(self, *args: Any, **fields: Any) -> Done_co:
        """Takes the function's arguments, or only those that its key has."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Rest], T, F]", instance: object, owner: type, /
    ) -> "Cached[Rest, T, F]": ...


class Decorator(Protocol[Extra_co]):
    def __call__(self, function: Callable[P, T], /) -> Cached[P, T | Extra_co, None]: ...


class AsyncDecorator(Protocol[Extra_co]):
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Cached[P, Coroutine[Any, Any, T | Extra_co], Coroutine[Any, Any, None]]: ...
