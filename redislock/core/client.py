"""What the sync and async clients and locks have in common: everything but the waiting."""

from __future__ import annotations

import dataclasses
import inspect
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, Literal, TypeVar, Unpack

from . import holding
from .blocks import Registry
from .decorator import decorate
from .engine import Config, Counts, Engine
from .holds import HELD
from .keys import Keyspace, Place
from .lease import describe
from .options import (
    DEFAULT_TTL,
    SHORTEST_TTL,
    Duration,
    LeaseOptions,
    LockOptions,
    Options,
    WaitOptions,
    count,
    seconds,
)
from .runtime import Runtime
from .settings import Target, target_of

MOST_NAMES = 1000
MOST_PERMITS = 1_000_000
Function = TypeVar("Function", bound=Callable[..., Any])
_clients: weakref.WeakSet[BaseClient[Any]] = weakref.WeakSet()
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()  # one may outlive its client, to renew its leases


class BaseLock:
    """A description of a lock. It is cheap, and safe to share among threads and tasks."""

    __slots__ = ("_client", "_open", "_options", "_places")

    def __init__(self, client: Any, places: tuple[Place, ...], options: Options) -> None:
        self._client, self._places, self._options = client, places, options
        self._open: Registry = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {describe(self._places)}>"

    @property
    def name(self) -> str:
        return self._places[0].name

    def __call__(self, function: Function) -> Function:
        """Runs each call of `function` under the lock. `{fields}` in the name come from its arguments."""
        client = self._client
        if inspect.iscoroutinefunction(function) != client._asynchronous:
            raise TypeError("a Client's lock decorates a `def`, and an AsyncClient's an `async def`")

        def make_lock(names: list[str]) -> BaseLock:
            return type(self)(client, client._places(names), self._options)

        decorated: Function = decorate(function, [place.name for place in self._places], make_lock)
        return decorated


LockType = TypeVar("LockType", bound=BaseLock)


class BaseClient(Generic[LockType]):
    _asynchronous: ClassVar[bool]
    _engine_type: ClassVar[type[Engine]] = Engine
    _lock_type: type[LockType]

    def __init__(
        self,
        redis: Any,
        *,
        prefix: str = "lock:",
        ttl: Duration = DEFAULT_TTL,
        replicas: int | Literal["auto"] = "auto",
    ) -> None:
        """`redis` is a URL or a redis-py client. Nothing is sent until the first lock is taken."""
        wanted = None if replicas == "auto" else count('replicas, unless "auto",', replicas, 0, 100)
        self._configure((target_of(redis, self._asynchronous),), prefix, ttl, wanted)

    def _configure(
        self, targets: tuple[Target, ...], prefix: str, ttl: Duration, replicas: int | None
    ) -> None:
        self._keyspace = Keyspace(prefix)
        self._ttl = seconds("ttl", ttl, SHORTEST_TTL)
        self._defaults = Options(self._ttl)
        self._config = Config(targets, self._keyspace, replicas)
        self._closed = False
        self._forget_engines()
        _clients.add(self)
        weakref.finalize(self, setattr, self._config, "dropped", True).atexit = False

    def _forget_engines(self) -> None:
        raise NotImplementedError

    def _new_engine(self, runtime: Runtime) -> Engine:
        engine = self._engine_type(runtime, self._config)
        _engines.add(engine)
        if self._closed:
            with runtime.mutex:
                engine.shut_down()
        return engine

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {', '.join(map(str, self._config.targets))}>"

    def lock(self, name: str, **options: Unpack[LockOptions]) -> LockType:
        """The lock on one name: exclusive, or with `shared=True` a reader's."""
        checked = self._options(None, options) if options else self._defaults
        return self._lock_type(self, (self._keyspace.place(name),), checked)

    def semaphore(self, name: str, limit: int, **options: Unpack[WaitOptions]) -> LockType:
        """One of `limit` permits on a name."""
        if "shared" in options:
            raise TypeError("a semaphore is always shared; leave out `shared`")
        checked = self._options(count("limit", limit, 1, MOST_PERMITS), options)
        return self._lock_type(self, (self._keyspace.place(name),), checked)

    def lock_all(self, names: Iterable[str], **options: Unpack[LockOptions]) -> LockType:
        """All of these names or none, in an order that cannot deadlock."""
        return self._lock_type(self, self._places(names), self._options(None, options))

    def _options(self, limit: int | None, options: Any) -> Options:
        checked = Options(self._ttl, limit, **options)
        if checked.on_lost and not self._asynchronous and inspect.iscoroutinefunction(checked.on_lost):
            raise TypeError("on_lost can be an `async def` only with `async with`")
        return checked

    def _places(self, names: Iterable[str]) -> tuple[Place, ...]:
        if isinstance(names, str | bytes):
            raise TypeError(f"lock_all takes a list of names, not the one name {names!r}")
        places = tuple(sorted(set(map(self._keyspace.place, names))))
        count("the number of names", len(places), 1, MOST_NAMES)
        return places

    def _ticket(self, ticket: str, options: LeaseOptions) -> tuple[Place, Options, bytes, bytes]:
        name, mode, owner = holding.read_ticket(ticket)
        return self._keyspace.place(name), self._options(None, options), mode, owner

    def stats(self) -> dict[str, int]:
        """Totals since the client was made in this process, and what is `held` and `waiting` now."""
        states = [
            hold.state
            for engine in list(_engines)
            if engine.config is self._config
            for hold in list(engine.holds.values())
        ]
        held = states.count(HELD)
        return {**dataclasses.asdict(self._config.counts), "held": held, "waiting": len(states) - held}


def _after_fork() -> None:
    for engine in list(_engines):
        engine.disown()
    _engines.clear()
    for client in _clients:
        client._config.counts = Counts()
        client._forget_engines()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
