"""`if_busy="skip"`: a decorator whose function returns None when someone else has the lock."""

import math
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from ..locks.options import WaitOptions, shown, timeout_seconds
from .decorator import Function

P = ParamSpec("P")
R = TypeVar("R")


class Decorating(Protocol):
    def _decorate(self, function: Function, skip: bool) -> Function: ...


def skips(if_busy: object, options: WaitOptions) -> bool:
    """Checks `if_busy`. For "skip", it makes 0 the default `timeout` in `options`."""
    if if_busy == "wait":
        return False
    if if_busy != "skip":
        raise ValueError(
            f'if_busy must be "wait" or "skip", not {shown(if_busy)}; to raise at once, use timeout=0'
        )
    if timeout_seconds(options.setdefault("timeout", 0)) == math.inf:
        raise ValueError('if_busy="skip" would never skip with an endless timeout; leave out `timeout`')
    return True


class SkippingLock:
    """A lock with `if_busy="skip"`. It only decorates, because Python cannot skip a `with` block."""

    __slots__ = ("_lock",)

    def __init__(self, lock: Decorating) -> None:
        self._lock = lock

    def __repr__(self) -> str:
        return f"{repr(self._lock)[:-1]}, skipped if busy>"

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]]
    ) -> Callable[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__(self, function: Callable[P, R]) -> Callable[P, R | None]: ...
    def __call__(self, function: Callable[P, object]) -> Callable[P, object]:
        """Runs each call of `function` under the lock, or returns None if the lock is busy."""
        return self._lock._decorate(function, skip=True)

    if not TYPE_CHECKING:  # so that a type checker finds the mistake too

        def _refuse(self, *_arguments, **_options):
            raise TypeError(
                'if_busy="skip" works only on a decorator, because a `with` block cannot be skipped. '
                "Leave it out, and call try_acquire(), or pass timeout=0 and catch LockTimeout"
            )

        __enter__ = __exit__ = __aenter__ = __aexit__ = _refuse
        acquire = try_acquire = aacquire = atry_acquire = _refuse
