"""What the sync and async clients have in common: everything but the waiting."""

from __future__ import annotations

import dataclasses
import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Generic, Literal, TypeVar, Unpack, overload

from ..drivers.base import Driver
from ..drivers.redis_py import target_of
from ..locks.deployment import Deployment
from ..locks.keys import Keyspace, LockKeys
from ..locks.options import (
    DEFAULT_TTL,
    SHORTEST_TTL,
    Duration,
    LeaseOptions,
    LockOptions,
    Options,
    WaitOptions,
    count,
    seconds,
    shown,
)
from ..locks.scripts import SERVER
from ..locks.servers import Counts
from ..locks.session import Config, Session
from ..locks.state import HELD
from ..runtime import notice_fork, on_fork
from ..transport import DEFAULT_GRACE, Caution
from .base_lease import D
from .deadlocks import sessions
from .lock import Maker
from .skipping import Decorating, SkippingLock, skips

MOST_NAMES, MOST_REPEATS = 1000, 100
MOST_PERMITS = 1_000_000
LockType = TypeVar("LockType", bound=Decorating)
_clients: weakref.WeakSet[BaseClient[Any, Any]] = weakref.WeakSet()


class BaseClient(ABC, Generic[D, LockType]):
    _asynchronous: ClassVar[bool]
    _lock_type: Callable[[Maker[D], tuple[LockKeys, ...], Options], LockType]

    def __init__(
        self,
        redis: Any,
        *,
        prefix: str = "lock:",
        ttl: Duration = DEFAULT_TTL,
        replicas: int | Literal["auto"] = "auto",
        restart_grace: Duration = DEFAULT_GRACE,
        allow_eviction: bool = False,
    ) -> None:
        """`redis` is a URL or a redis-py client. Nothing is sent until the first lock is taken."""
        wanted = None if replicas == "auto" else count('replicas, unless "auto",', replicas, 0, 100)
        if not isinstance(allow_eviction, bool):
            raise TypeError("allow_eviction must be True or False")
        self._keyspace, self._ttl = Keyspace(prefix), seconds("ttl", ttl, SHORTEST_TTL)
        caution = Caution(wanted, seconds("restart_grace", restart_grace), allow_eviction, self._ttl, SERVER)
        self._config = self._configure(redis, self._keyspace, caution)
        self._defaults = Options(self._ttl)
        self._closed = False
        self._engines: dict[object, tuple[Session, D]] = {}  # by event loop, or kind of thread
        self._urls: object = redis if isinstance(redis, str) else None
        self._settings: dict[str, Any] = {"prefix": prefix, "ttl": ttl, "replicas": replicas}
        self._settings.update(restart_grace=restart_grace, allow_eviction=allow_eviction)
        _clients.add(self)
        weakref.finalize(self, setattr, self._config, "dropped", True).atexit = False

    def _configure(self, redis: Any, keyspace: Keyspace, caution: Caution) -> Config:
        return Config((target_of(redis, self._asynchronous),), keyspace, caution, Deployment)

    @abstractmethod
    def _engine(self) -> tuple[Session, D]:
        """The caller's session, and the driver that runs it."""

    def _start(self, key: object, driver: D, begin: Callable[[Session], None]) -> tuple[Session, D]:
        """It takes no lock, which a fork could leave locked. Of two that race, one is shut down."""
        sessions.add(session := Session(driver, driver, self._config))
        begin(session)
        engine = self._engines.setdefault(key, (session, driver))
        if self._closed or engine[0] is not session:
            with driver.mutex:
                session.shut_down()
        return engine

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has the settings, password included, and no leases."""
        if not self._urls:
            raise TypeError("only a client that was made from a URL can be pickled")
        return partial(type(self), **self._settings), (self._urls,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {', '.join(map(str, self._config.targets))}>"

    @overload
    def lock(
        self, name: str, *, if_busy: Literal["wait"] = "wait", **options: Unpack[LockOptions]
    ) -> LockType: ...
    @overload
    def lock(
        self, name: str, *, if_busy: Literal["skip"], **options: Unpack[LockOptions]
    ) -> SkippingLock: ...
    def lock(
        self, name: str, *, if_busy: str = "wait", **options: Unpack[LockOptions]
    ) -> LockType | SkippingLock:
        """The lock on one name: exclusive, or with `shared=True` a reader's."""
        if options or if_busy != "wait":
            return self._make((self._keyspace.keys(name),), None, if_busy, options)
        return self._lock_type(self, (self._keyspace.keys(name),), self._defaults)

    @overload
    def semaphore(
        self, name: str, limit: int, *, if_busy: Literal["wait"] = "wait", **options: Unpack[WaitOptions]
    ) -> LockType: ...
    @overload
    def semaphore(
        self, name: str, limit: int, *, if_busy: Literal["skip"], **options: Unpack[WaitOptions]
    ) -> SkippingLock: ...
    def semaphore(
        self, name: str, limit: int, *, if_busy: str = "wait", **options: Unpack[WaitOptions]
    ) -> LockType | SkippingLock:
        """One of `limit` permits on a name."""
        if "shared" in options:
            raise TypeError("a semaphore is always shared; leave out `shared`")
        return self._make(
            (self._keyspace.keys(name),), count("limit", limit, 1, MOST_PERMITS), if_busy, options
        )

    @overload
    def lock_all(
        self, names: Iterable[str], *, if_busy: Literal["wait"] = "wait", **options: Unpack[LockOptions]
    ) -> LockType: ...
    @overload
    def lock_all(
        self, names: Iterable[str], *, if_busy: Literal["skip"], **options: Unpack[LockOptions]
    ) -> SkippingLock: ...
    def lock_all(
        self, names: Iterable[str], *, if_busy: str = "wait", **options: Unpack[LockOptions]
    ) -> LockType | SkippingLock:
        """All of these names or none, in an order that cannot deadlock."""
        return self._make(self._keys(names), None, if_busy, options)

    def _make(
        self, keys: tuple[LockKeys, ...], limit: int | None, if_busy: str, options: WaitOptions
    ) -> LockType | SkippingLock:
        skip = skips(if_busy, options)
        lock = self._lock_type(self, keys, self._options(limit, options))
        return SkippingLock(lock) if skip else lock

    def _options(self, limit: int | None, options: LeaseOptions) -> Options:
        checked = Options(self._ttl, limit, **options)
        if checked.on_lost and not self._asynchronous and inspect.iscoroutinefunction(checked.on_lost):
            raise TypeError("on_lost can be an `async def` only with `async with`")
        return checked

    def _keys(self, names: Iterable[str]) -> tuple[LockKeys, ...]:
        if isinstance(names, str | bytes):
            raise TypeError(f"lock_all takes a list of names, not the one name {shown(names)}")
        by_name: dict[str, LockKeys] = {}
        for given, name in enumerate(names):  # which may never end
            if not isinstance(name, str) or name not in by_name:
                by_name[name] = self._keyspace.keys(name)
            if len(by_name) > MOST_NAMES or given >= MOST_NAMES * MOST_REPEATS:
                raise ValueError(f"the number of names must be from 1 to {MOST_NAMES:,}, and this is more")
        count("the number of names", len(by_name), 1, MOST_NAMES)
        return tuple([by_name[name] for name in sorted(by_name)])

    def stats(self) -> dict[str, int]:
        """Totals since the client was made in this process, and what is `held` and `waiting` now."""
        notice_fork()
        own = [session for session in list(sessions) if session.config is self._config]
        states = [claim.state for session in own for claim in list(session.claims.values())]
        held = states.count(HELD)
        return {**dataclasses.asdict(self._config.counts), "held": held, "waiting": len(states) - held}


def _after_fork() -> None:
    for session in list(sessions):
        assert isinstance(session.runtime, Driver)
        session.runtime.after_fork()
        session.disown()
    sessions.clear()
    for client in _clients:
        client._config.counts = Counts()
        client._engines = {}


on_fork(_after_fork)
