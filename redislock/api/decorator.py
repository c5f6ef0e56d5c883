"""`@lock("report:{day}")`: a lock's names as templates over a function's arguments."""

import functools
import gc
import inspect
import re
import string
from collections import deque
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar, cast

from ..errors import LockTimeout
from ..locks import sites
from ..runtime import log

MOST_PARTS = 10_000  # of a value, that are looked at
Function = TypeVar("Function", bound=Callable[..., Any])


class Template(string.Formatter):
    """Checks its fields against a function at once, and fills them in at each call."""

    def __init__(self, text: str, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"{function.__name__} is a generator, whose body runs after the call; use `with` inside it"
            )
        self._signature = inspect.signature(function)
        try:
            self._parts = list(self.parse(text))
        except ValueError as error:
            raise ValueError(
                f"{text!r} is not a valid template ({error}); write a brace as {{{{ or }}}}"
            ) from None
        parameters = self._signature.parameters
        for _, field, _, _ in self._parts:
            if field is not None and re.split(r"[.\[]", field)[0] not in parameters:
                raise ValueError(
                    f"{{{field}}} in {text!r} is not one of the parameters {list(parameters)}; "
                    "write a literal brace as {{ or }}"
                )
        self._plain = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        if len(self._plain) != len(parameters):
            self._plain = []

    def fill(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if len(args) == len(self._plain) and args and not kwargs:  # the usual call, without bind()'s cost
            values = dict(zip(self._plain, args, strict=True))
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = bound.arguments
        return self._format(values)

    def fill_partly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """From only those arguments that are its fields."""
        bound = self._signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        for _, field, _, _ in self._parts:
            if field is not None and (name := re.split(r"[.\[]", field)[0]) not in bound.arguments:
                raise TypeError(f"the key has the field {{{field}}}, so pass {name}=...")
        return self._format(bound.arguments)

    def _format(self, values: dict[str, Any]) -> str:
        text = ""
        for literal, field, spec, conversion in self._parts:
            text += literal
            if field is not None:
                value = values[field] if field in values else self.get_field(field, (), values)[0]
                shown = format(self.convert_field(value, conversion) if conversion else value, spec or "")
                if type(value) not in (str, int) and (problem := _instability(value, shown)):
                    raise TypeError(f"{{{field}}} {problem}, so each process would use another name")
                text += shown
        return text


def _instability(value: object, text: str) -> str | None:
    """Why the text of a value can differ between processes: it shows an address, or a set in its order."""
    if "0x" not in text and "{" not in text and "set()" not in text:
        return None
    parts, lowered = deque([value]), text.lower()
    seen: set[int] = set()
    while parts and len(seen) < MOST_PARTS:
        part = parts.popleft()
        if id(part) in seen or isinstance(part, str | bytes | int | float | type | ModuleType):
            continue
        seen.add(id(part))
        kind = type(part).__name__
        if isinstance(part, set | frozenset) and repr(part) in text:
            return f"shows a {kind}, which has no order (pass a sorted list)"
        if f"{id(part):x}" in lowered:
            return f"shows a {kind}, which has no text but its address (use one of its fields)"
        parts += gc.get_referents(part)
    return None


def decorate(
    function: Function, names: Sequence[str], make_lock: Callable[[list[str]], Any], skip: bool
) -> Function:
    """With `skip`, a call that times out on entry returns None. A timeout in its body is not ours to hide."""
    templates = [Template(name, function) for name in names]
    code = getattr(inspect.unwrap(function), "__code__", None)
    site = (
        sites.of_code(code, code.co_firstlineno, ", ".join(names))
        if code
        else sites.Site(b"", ", ".join(names))
    )

    @functools.wraps(function)
    async def in_async_lock(*args: Any, **kwargs: Any) -> Any:
        _redislock_site = site
        lock, may_skip = make_lock([template.fill(args, kwargs) for template in templates]), skip
        try:
            async with lock:
                may_skip = False
                return await function(*args, **kwargs)
        except LockTimeout as busy:
            if not may_skip:
                raise
            log.debug("skipped %r: %s", function, busy)

    @functools.wraps(function)
    def in_lock(*args: Any, **kwargs: Any) -> Any:
        _redislock_site = site
        lock, may_skip = make_lock([template.fill(args, kwargs) for template in templates]), skip
        try:
            with lock:
                may_skip = False
                result = function(*args, **kwargs)
        except LockTimeout as busy:
            if not may_skip:
                raise
            log.debug("skipped %r: %s", function, busy)
            return None
        if inspect.iscoroutine(result):  # an async function behind a sync wrapper: its body has not run
            result.close()
            raise TypeError(f"{function!r} returned a coroutine; put the lock directly above the `async def`")
        return result

    wrapper: Any = in_async_lock if inspect.iscoroutinefunction(function) else in_lock
    wrapper.__code__ = wrapper.__code__.replace()  # sites are remembered by code, so each needs its own
    return cast(Function, wrapper)
