"""`Client` and `AsyncClient`."""

import asyncio
import builtins
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Self, TypeVarTuple, Unpack

from ..coordination.latch import DEFAULT_LATCH_TTL, AsyncLatch, Latch
from ..coordination.rate_limit import AsyncRateLimit, RateLimit
from ..drivers.awaiting import AsyncDriver
from ..drivers.loop import LoopDriver
from ..drivers.threads import ThreadDriver
from ..info import Event, LockInfo
from ..locks import admin
from ..locks.holding import read_ticket
from ..locks.options import Duration, LeaseOptions, WaitOptions
from ..locks.session import Session
from ..runtime import Steps, T, notice_fork
from . import exiting  # noqa: F401 (it registers itself)
from .base_client import BaseClient
from .blocks import running_task
from .election import AsyncElection, Election, with_id
from .lease import AsyncLease, Lease
from .lock import AsyncLock, Lock

Arguments = TypeVarTuple("Arguments")


class Client(BaseClient[ThreadDriver, Lock]):
    """Locks on one Redis deployment, for threads. One client serves a whole process, and its forks.

    Settings: `prefix="lock:"`, `ttl=30`, `replicas="auto"`, `restart_grace=2`, `allow_eviction=False`,
    `confirm_release=True`.
    $REDISLOCK_PREFIX replaces the default prefix.
    """

    _asynchronous = False
    _lock_type = Lock

    def latch(self, name: str, count: int, *, ttl: Duration = DEFAULT_LATCH_TTL) -> Latch:
        """Opens once `count` ids have arrived. It expires `ttl` after the last arrival: by default, a day."""
        return Latch(self, name, count, ttl)

    def rate_limit(
        self, name: str, limit: int, *, per: Duration, timeout: Duration | None = None
    ) -> RateLimit:
        """At most `limit` calls in any `per` seconds, across all processes. `timeout` bounds each wait."""
        return RateLimit(self, name, limit, per, timeout)

    def inspect(self, name: str) -> LockInfo | None:
        """Who holds a lock and who waits for it; None if nobody does."""
        return self._run(admin.inspect, self._keyspace.keys(name))

    def list(self, pattern: str = "*") -> Iterator[LockInfo]:
        """The held locks whose names match a Redis glob, as they are found."""
        session, driver = self._engine()
        listing = admin.Listing(session, pattern)
        while (page := driver.run(listing.next_page())) is not None:
            yield from page

    def force_release(self, name: str, token: str | None = None) -> bool:
        """Frees a lock from its present holders, or from the one with `token`. Says whether it did."""
        return self._run(admin.force_release, self._keyspace.keys(name), token)

    def history(self, pattern: str = "*", *, since: Duration | None = None) -> builtins.list[Event]:
        """Force-releases, losses, takeovers, deadlocks and long waits, oldest first.

        `pattern` is a Redis glob. `since` is how far back to look: by default, the week that is kept.
        """
        return self._run(admin.history, pattern, since)

    def adopt(self, ticket: str, **options: Unpack[LeaseOptions]) -> Lease:
        """Takes over a lease that `Lease.detach` gave up. A ticket works once."""
        read = read_ticket(ticket)
        lease = Lease(*self._engine(), self._keys([read.name]), self._options(None, options))
        return lease._driver.run(lease._adopt(read), lease._undo)

    def election(self, name: str, *, id: str | None = None, **options: Unpack[WaitOptions]) -> Election:
        """A leader election. `id` is what others see while this process leads; by default "HOST:PID"."""
        return Election(self.lock(name, **with_id(id, options)))

    def close(self) -> None:
        """Fails waiters, marks leases lost and disconnects. Held locks are left to expire."""
        notice_fork()
        self._closed = True
        for session, driver in list(self._engines.values()):
            driver.finish(session.close(), session.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _engine(self) -> tuple[Session, ThreadDriver]:
        notice_fork()
        if engine := self._engines.get(threading.Lock):  # which gevent and eventlet replace
            return engine
        for key, (session, _) in list(self._engines.items()):
            session.retired |= key is not threading.Lock  # it goes on until its leases have ended
        driver = ThreadDriver()
        return self._start(threading.Lock, driver, lambda _: driver.begin())

    def _run(self, operation: Callable[[Session, *Arguments], Steps[T]], *arguments: *Arguments) -> T:
        session, driver = self._engine()
        return driver.run_here(operation(session, *arguments))


class AsyncClient(BaseClient[AsyncDriver, AsyncLock]):
    """Locks on one Redis deployment, for asyncio and trio. One client serves any number of event loops.

    Settings: `prefix="lock:"`, `ttl=30`, `replicas="auto"`, `restart_grace=2`, `allow_eviction=False`,
    `confirm_release=True`.
    $REDISLOCK_PREFIX replaces the default prefix.
    """

    _asynchronous = True
    _lock_type = AsyncLock

    def latch(self, name: str, count: int, *, ttl: Duration = DEFAULT_LATCH_TTL) -> AsyncLatch:
        """Opens once `count` ids have arrived. It expires `ttl` after the last arrival: by default, a day."""
        return AsyncLatch(self, name, count, ttl)

    def rate_limit(
        self, name: str, limit: int, *, per: Duration, timeout: Duration | None = None
    ) -> AsyncRateLimit:
        """At most `limit` calls in any `per` seconds, across all processes. `timeout` bounds each wait."""
        return AsyncRateLimit(self, name, limit, per, timeout)

    async def inspect(self, name: str) -> LockInfo | None:
        """Who holds a lock and who waits for it; None if nobody does."""
        return await self._run(admin.inspect, self._keyspace.keys(name))

    async def list(self, pattern: str = "*") -> AsyncIterator[LockInfo]:
        """The held locks whose names match a Redis glob, as they are found."""
        session, driver = self._engine()
        listing = admin.Listing(session, pattern)
        while (page := await driver.run(listing.next_page())) is not None:
            for info in page:
                yield info

    async def force_release(self, name: str, token: str | None = None) -> bool:
        """Frees a lock from its present holders, or from the one with `token`. Says whether it did."""
        return await self._run(admin.force_release, self._keyspace.keys(name), token)

    async def history(self, pattern: str = "*", *, since: Duration | None = None) -> builtins.list[Event]:
        """Force-releases, losses, takeovers, deadlocks and long waits, oldest first.

        `pattern` is a Redis glob. `since` is how far back to look: by default, the week that is kept.
        """
        return await self._run(admin.history, pattern, since)

    async def adopt(self, ticket: str, **options: Unpack[LeaseOptions]) -> AsyncLease:
        """Takes over a lease that `detach` gave up. A ticket works once."""
        read = read_ticket(ticket)
        lease = AsyncLease(*self._engine(), self._keys([read.name]), self._options(None, options))
        return await lease._driver.run(lease._adopt(read), lease._undo)

    def election(self, name: str, *, id: str | None = None, **options: Unpack[WaitOptions]) -> AsyncElection:
        """A leader election. `id` is what others see while this process leads; by default "HOST:PID"."""
        return AsyncElection(self.lock(name, **with_id(id, options)))

    async def aclose(self) -> None:
        """Fails waiters, marks leases lost and disconnects. Held locks are left to expire."""
        notice_fork()
        self._closed = True
        for _, driver in tuple(self._engines.values()):
            await driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _engine(self) -> tuple[Session, AsyncDriver]:
        notice_fork()
        loop = asyncio._get_running_loop() or _trio_run()
        if engine := self._engines.get(loop):
            return engine
        for other in list(self._engines):
            if isinstance(other, asyncio.AbstractEventLoop) and other.is_closed():
                self._engines.pop(other)[1].end()  # closed by hand, without finishing its async generators
        driver: AsyncDriver
        if isinstance(loop, asyncio.AbstractEventLoop):
            driver = LoopDriver()
        else:
            from ..drivers.trio_driver import TrioDriver  # trio is optional

            driver = TrioDriver()
        return self._start(
            loop, driver, partial(driver.attach, on_closed=partial(self._engines.pop, loop, None))
        )

    async def _run(self, operation: Callable[[Session, *Arguments], Steps[T]], *arguments: *Arguments) -> T:
        session, driver = self._engine()
        return await driver.run_here(operation(session, *arguments))


def _trio_run() -> object:
    if not running_task():
        raise RuntimeError("an AsyncClient needs a running event loop, of asyncio or trio")
    return sys.modules["trio.lowlevel"].current_trio_token()
