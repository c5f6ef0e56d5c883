"""Notices a `with` statement that has ended without its exit.

A signal's exception can arrive before the first line of `__exit__`, where no `try` reaches. But a `with`
statement looks up its exit before it enters, and keeps that object until it ends. So we give each statement
an object of its own, and the lease is renewed only while that object lives.
"""

import opcode
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import cast

from ..runtime import watch
from .decorator import Function

# Code that looks up `__exit__` for itself need not keep it, so only these instructions are trusted to.
_WITH = {opcode.opmap.get(name) for name in ("BEFORE_WITH", "BEFORE_ASYNC_WITH", "LOAD_SPECIAL")}
_beginning: dict[int, Callable[[], object]] = {}  # by frame, from the look-up until the entry


class _Exit:
    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., object]:
        if instance is None:
            return self._function
        bound, frame = partial(self._function, instance), sys._getframe(1)
        if frame.f_code.co_code[frame.f_lasti] in _WITH:
            _beginning[id(frame)] = watch(bound)
        return bound


def watched(exit_method: Function) -> Function:
    """Decorates `__exit__` or `__aexit__`."""
    return cast(Function, _Exit(exit_method))


def beginning_in(frame: FrameType) -> Callable[[], object] | None:
    """For `__enter__`: a weak reference that dies with its statement. None if it is called by hand."""
    reference = _beginning.pop(id(frame), None)
    return reference if reference and reference() else None
