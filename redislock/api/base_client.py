"""What the sync and async clients have in common: everything but the waiting."""

from __future__ import annotations

import dataclasses
import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from types import EllipsisType
from typing import Any, ClassVar, Generic, Literal, Never, TypeVar, Unpack, cast, overload

from ..drivers.base import Driver
from ..drivers.redis_py import target_of
from ..locks import mistakes
from ..locks.deployment import Deployment
from ..locks.keys import Keyspace, LockKeys, chosen_prefix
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
from . import default
from .base_lease import D
from .deadlocks import held_by_caller, sessions
from .decorator import Function, decorate
from .following import FollowingAsyncLock, FollowingLock, OpenOptions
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
        redis: Any = ...,
        *,
        prefix: str | EllipsisType = ...,
        ttl: Duration | EllipsisType = ...,
        replicas: int | Literal["auto"] | EllipsisType = ...,
        restart_grace: Duration | EllipsisType = ...,
        allow_eviction: bool | EllipsisType = ...,
        confirm_release: bool | EllipsisType = ...,
        **unknown: Never,
    ) -> None:
        """`redis` is a URL or a redis-py client. Nothing is sent until the first lock is taken.

        Without `redis`, the client uses whichever server `lock()` would, and the settings of `configure`
        in place of these defaults:

        - `prefix=...`: the start of every key. By default $REDISLOCK_PREFIX, or else "lock:".
        - `ttl=30`: how long a lock outlives a holder that dies, unless the lock has its own.
        - `replicas="auto"`: how many replicas must confirm a grant.
        - `restart_grace=2`: for how long after a server's restart only earlier holders get locks.
        - `allow_eviction=False`: grant locks even while the server is evicting keys.
        - `confirm_release=True`: wait for Redis to answer a release. False saves that round trip.
        """
        if unknown:
            raise mistakes.unknown(unknown, mistakes.SETTINGS, f"{type(self).__name__}()")
        settings = prefix, ttl, replicas, restart_grace, allow_eviction, confirm_release
        given = zip(mistakes.SETTINGS, settings, strict=True)
        self._settings: dict[str, Any] = {name: value for name, value in given if value is not ...}
        self._urls: object = redis if isinstance(redis, str) else None
        self._follows, self._closed = redis is ..., False
        self._engines: dict[object, tuple[Session, D]] = {}  # by event loop, or kind of thread
        if self._follows:
            self._lock_type = cast(Any, FollowingAsyncLock if self._asynchronous else FollowingLock)
            self._use(..., Counts(), **self._settings)
            default.followers.add(self)
            self._follow(default.chosen)
        else:
            self._settings["prefix"] = chosen_prefix(prefix)  # a copy keeps it, whatever its environment
            self._use(redis, Counts(), **self._settings)
        _clients.add(self)

    def _use(
        self,
        redis: Any,
        counts: Counts,
        *,
        prefix: str | EllipsisType = ...,
        ttl: Duration = DEFAULT_TTL,
        replicas: int | Literal["auto"] = "auto",
        restart_grace: Duration = DEFAULT_GRACE,
        allow_eviction: bool = False,
        confirm_release: bool = True,
    ) -> None:
        wanted = None if replicas == "auto" else count('replicas, unless "auto",', replicas, 0, 100)
        if not type(allow_eviction) is type(confirm_release) is bool:
            raise TypeError("allow_eviction and confirm_release must be True or False")
        self._keyspace, self._ttl = Keyspace(chosen_prefix(prefix)), seconds("ttl", ttl, SHORTEST_TTL)
        caution = Caution(wanted, seconds("restart_grace", restart_grace), allow_eviction, self._ttl, SERVER)
        config = self._configure(redis, self._keyspace, caution)
        config.counts, config.confirm_release = counts, confirm_release
        self._config, self._defaults = config, self._options(None, {})
        self._drop_config: Callable[[], object] = (
            drop := weakref.finalize(self, setattr, config, "dropped", True)
        )
        drop.atexit = False

    def _follow(self, choice: default.Choice | None) -> None:
        """Moves a `Client()` to the default server. Its earlier sessions go on until their leases end."""
        drop_earlier = self._drop_config
        settings = {**choice.settings, **self._settings, **choice.forced} if choice else self._settings
        self._use(
            choice.sources.get(self._asynchronous, ...) if choice else ..., self._config.counts, **settings
        )
        # After the config, and a new dict, so that a `_start` under way adds no old session to it.
        self._engines = {engine[0]: engine for engine in list(self._engines.values()) if not engine[0].closed}
        drop_earlier()

    def _found(self) -> Config:
        """Its config, with a server in it."""
        if not self._config.targets:
            choice = default.chosen or default.redirected(default.from_environment())
            target_of(choice.source(self._asynchronous), self._asynchronous)  # a bad URL must not be kept
            self._follow(choice) if default.chosen else default.choose(choice)
        return self._config

    @property
    def _scope(self) -> list[str]:
        """Equal for clients that will always use the same servers and database."""
        return [] if self._follows else self._config.scope

    def _configure(self, redis: Any, keyspace: Keyspace, caution: Caution) -> Config:
        targets = () if redis is ... else (target_of(redis, self._asynchronous),)
        return Config(targets, keyspace, caution, Deployment)

    @abstractmethod
    def _engine(self) -> tuple[Session, D]:
        """The caller's session, and the driver that runs it."""

    def _start(self, key: object, driver: D, begin: Callable[[Session], None]) -> tuple[Session, D]:
        """It takes no lock, which a fork could leave locked. Of two that race, one is shut down."""
        self._found()
        engines = self._engines  # before the config: see `_follow`
        sessions.add(session := Session(driver, driver, self._config, held_by_caller))
        begin(session)
        engine = engines.setdefault(key, (session, driver))
        if self._closed or engine[0] is not session:
            with driver.mutex:
                session.shut_down()
        return engine

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has the settings, password included, and no leases."""
        if self._follows:
            return partial(type(self), **self._settings), ()
        if not self._urls:
            raise TypeError("only a client that was made from a URL can be pickled")
        return partial(type(self), **self._settings), (self._urls,)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {', '.join(map(str, self._config.targets)) or 'for the default server'}>"
        )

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
        """The lock on one name, for a block or to decorate a function. Its options, with their defaults:

        - `timeout=None`: the longest wait, in seconds. It is not the expiry. None is for ever; 0 tries once.
        - `ttl=30`: how long the lock outlives a holder that dies. The default is the client's.
        - `renew=True`: renew the lease for as long as it is held.
        - `min_hold=None`: keep the lock taken until this long after the grant, even after a release.
        - `max_hold=None`: the lease is lost this long after the grant.
        - `takeover=None`: let the next waiter in once the holder's connection has been gone this long.
        - `shared=False`: take it as one of any number of readers.
        - `reentrant=False`: inside a block that holds the name, re-enter it.
        - `label=None`: text that `inspect` and other callers' errors show.
        - `on_lost=None`: a function that is called with the lease if it is lost.
        - `cancel_on_lost=True`: a loss cancels the body of an `async with`.
        - `confirm_release=None`: False saves the wait for Redis to answer a release. None is as the client.
        - `if_busy="wait"`: on a decorator, "skip" returns None if busy, at once or after `timeout`.
        """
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
        """One of `limit` permits on a name. Its options, with their defaults:

        - `timeout=None`: the longest wait, in seconds. It is not the expiry. None is for ever; 0 tries once.
        - `ttl=30`: how long the lock outlives a holder that dies. The default is the client's.
        - `renew=True`: renew the lease for as long as it is held.
        - `min_hold=None`: keep the lock taken until this long after the grant, even after a release.
        - `max_hold=None`: the lease is lost this long after the grant.
        - `takeover=None`: let the next waiter in once the holder's connection has been gone this long.
        - `reentrant=False`: inside a block that holds the name, re-enter it.
        - `label=None`: text that `inspect` and other callers' errors show.
        - `on_lost=None`: a function that is called with the lease if it is lost.
        - `cancel_on_lost=True`: a loss cancels the body of an `async with`.
        - `confirm_release=None`: False saves the wait for Redis to answer a release. None is as the client.
        - `if_busy="wait"`: on a decorator, "skip" returns None if busy, at once or after `timeout`.
        """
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
        """All of these names or none, in an order that cannot deadlock. Its options, with their defaults:

        - `timeout=None`: the longest wait, in seconds. It is not the expiry. None is for ever; 0 tries once.
        - `ttl=30`: how long the lock outlives a holder that dies. The default is the client's.
        - `renew=True`: renew the lease for as long as it is held.
        - `min_hold=None`: keep the lock taken until this long after the grant, even after a release.
        - `max_hold=None`: the lease is lost this long after the grant.
        - `takeover=None`: let the next waiter in once the holder's connection has been gone this long.
        - `shared=False`: take it as one of any number of readers.
        - `reentrant=False`: inside a block that holds the name, re-enter it.
        - `label=None`: text that `inspect` and other callers' errors show.
        - `on_lost=None`: a function that is called with the lease if it is lost.
        - `cancel_on_lost=True`: a loss cancels the body of an `async with`.
        - `confirm_release=None`: False saves the wait for Redis to answer a release. None is as the client.
        - `if_busy="wait"`: on a decorator, "skip" returns None if busy, at once or after `timeout`.
        """
        return self._make(self._keys(names), None, if_busy, options)

    def _make(
        self, keys: tuple[LockKeys, ...], limit: int | None, if_busy: str, options: WaitOptions
    ) -> LockType | SkippingLock:
        skip = skips(if_busy, options)
        lock = self._lock_type(self, keys, self._options(limit, options))
        return SkippingLock(lock) if skip else lock

    def _options(self, limit: int | None, options: LeaseOptions) -> Options:
        checked = (
            OpenOptions(self._ttl, limit, options) if self._follows else Options(self._ttl, limit, **options)
        )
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

    def _decorate(self, function: Function, name: str, make: Callable[[str], object]) -> Function:
        """For a rate limit, whose layer cannot import the templates."""
        return decorate(function, [name], lambda names: make(names[0]), skip=False)

    def stats(self) -> dict[str, int]:
        """Totals since the client was made in this process, and what is `held` and `waiting` now."""
        notice_fork()
        own = [session for session in list(sessions) if session.counts is self._config.counts]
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
for _method in (BaseClient.__init__, BaseClient.lock, BaseClient.semaphore, BaseClient.lock_all):
    _method.__qualname__ = f"Client.{_method.__name__}"  # which Python shows for a missing or extra argument
