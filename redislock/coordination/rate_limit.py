"""`RateLimit` and `AsyncRateLimit`: cheap descriptions of a limit, safe to share among threads and tasks."""

import inspect
from collections.abc import Callable
from types import EllipsisType
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..locks.keys import Keyspace
from ..locks.options import Duration, count, seconds, timeout_seconds
from ..locks.session import Session
from .maker import D_co, Maker
from .rate_limit_attempt import Attempt
from .rate_limit_protocol import Rule

HIGHEST_LIMIT = 1_000_000
SHORTEST_PER = 0.001
Function = TypeVar("Function", bound=Callable[..., Any])


class LimitMaker(Maker[D_co], Protocol[D_co]):
    _keyspace: Keyspace

    def _decorate(self, function: Function, name: str, make: Callable[[str], object]) -> Function: ...


class BaseRateLimit(Generic[D_co]):
    __slots__ = ("_client", "_rule", "_timeout")
    _asynchronous: ClassVar[bool]

    def __init__(
        self, client: LimitMaker[D_co], name: str, limit: int, per: Duration, timeout: Duration | None
    ) -> None:
        limit, per = count("limit", limit, 1, HIGHEST_LIMIT), seconds("per", per, SHORTEST_PER)
        self._client, self._timeout = client, timeout_seconds(timeout)
        self._rule = Rule(client._keyspace, name, limit, per)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}, {self._rule.limit:,} in {self._rule.per:g} s>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._client, self.name, self._rule.limit, self._rule.per, self._timeout)

    @property
    def name(self) -> str:
        return self._rule.name

    def __call__(self, function: Function) -> Function:
        """Has each call of `function` acquire first. `{fields}` in the name come from its arguments."""
        if inspect.iscoroutinefunction(function) != self._asynchronous:
            raise TypeError("a Client's rate limit decorates a `def`, and an AsyncClient's an `async def`")
        return self._client._decorate(function, self.name, self._named)

    def _attempt(self, session: Session) -> Attempt:
        if (rule := self._rule).keyspace is not session.keyspace:  # a `Client()` follows `configure`
            rule = self._rule = Rule(session.keyspace, rule.name, rule.limit, rule.per)
        return Attempt(session, rule)

    def _named(self, name: str) -> Self:
        if name == self.name:
            return self
        return type(self)(self._client, name, self._rule.limit, self._rule.per, self._timeout)


class RateLimit(BaseRateLimit[ThreadDriver]):
    """A limit on calls across all processes, for `with`, or to decorate a function. Nothing is released."""

    __slots__ = ()
    _asynchronous = False

    def acquire(self, timeout: Duration | EllipsisType | None = ...) -> None:
        """Waits for its turn, by default as long as the limit's `timeout` says. Raises `LockTimeout`."""
        session, driver = self._client._engine()
        attempt = self._attempt(session)
        wait = self._timeout if timeout is ... else timeout_seconds(timeout)
        driver.run_here(attempt.run(wait), attempt.undo)

    def try_acquire(self) -> bool:
        """Counts one call if there is room now, beyond what those who wait need."""
        session, driver = self._client._engine()
        attempt = self._attempt(session)
        return driver.run_here(attempt.run(0, may_fail=True), attempt.undo)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_exception: object) -> None:
        """The call has counted, however it ended."""


class AsyncRateLimit(BaseRateLimit[AsyncDriver]):
    """A limit on calls across all processes, for `async with`, or to decorate a coroutine function."""

    __slots__ = ()
    _asynchronous = True

    async def acquire(self, timeout: Duration | EllipsisType | None = ...) -> None:
        """Waits for its turn, by default as long as the limit's `timeout` says. Raises `LockTimeout`."""
        session, driver = self._client._engine()
        attempt = self._attempt(session)
        wait = self._timeout if timeout is ... else timeout_seconds(timeout)
        await driver.run_here(attempt.run(wait), attempt.undo)

    async def try_acquire(self) -> bool:
        """Counts one call if there is room now, beyond what those who wait need."""
        session, driver = self._client._engine()
        attempt = self._attempt(session)
        return await driver.run_here(attempt.run(0, may_fail=True), attempt.undo)

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_exception: object) -> None:
        """The call has counted, however it ended."""
