"""`Client` and `AsyncClient`."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Self, TypeVarTuple, Unpack

from ..drivers.loop import LoopDriver
from ..drivers.threads import ThreadDriver
from ..locks import admin
from ..locks.holding import read_ticket
from ..locks.options import LeaseOptions
from ..locks.records import LockInfo
from ..locks.session import Session
from ..runtime import Steps, T
from .base_client import BaseClient
from .lease import AsyncLease, Lease
from .lock import AsyncLock, Lock

Arguments = TypeVarTuple("Arguments")


class Client(BaseClient[ThreadDriver, Lock]):
    """Locks on one Redis deployment, for threads. One client serves a whole process, and its forks."""

    _asynchronous = False
    _lock_type = Lock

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

    def adopt(self, ticket: str, **options: Unpack[LeaseOptions]) -> Lease:
        """Takes over a lease that `Lease.detach` gave up. A ticket works once."""
        read = read_ticket(ticket)
        lease = Lease(*self._engine(), self._keys([read.name]), self._options(None, options))
        return lease._driver.run(lease._adopt(read), lease._undo)

    def close(self) -> None:
        """Fails waiters, marks leases lost and disconnects. Held locks are left to expire."""
        with self._starting:
            self._closed = True
        if self._running:
            session, driver = self._running
            driver.finish(session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _forget_engines(self) -> None:
        self._running: tuple[Session, ThreadDriver] | None = None
        self._starting = threading.Lock()

    def _engine(self) -> tuple[Session, ThreadDriver]:
        if self._running is None:
            with self._starting:
                self._running = self._running or (self._new_session(driver := ThreadDriver()), driver)
        return self._running

    def _run(self, operation: Callable[[Session, *Arguments], Steps[T]], *arguments: *Arguments) -> T:
        session, driver = self._engine()
        return driver.run(operation(session, *arguments))


class AsyncClient(BaseClient[LoopDriver, AsyncLock]):
    """Locks on one Redis deployment, for asyncio. One client serves any number of event loops."""

    _asynchronous = True
    _lock_type = AsyncLock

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

    async def adopt(self, ticket: str, **options: Unpack[LeaseOptions]) -> AsyncLease:
        """Takes over a lease that `detach` gave up. A ticket works once."""
        read = read_ticket(ticket)
        lease = AsyncLease(*self._engine(), self._keys([read.name]), self._options(None, options))
        return await lease._driver.run(lease._adopt(read), lease._undo)

    async def aclose(self) -> None:
        """Fails waiters, marks leases lost and disconnects. Held locks are left to expire."""
        self._closed = True
        for _, driver in tuple(self._engines.values()):
            await driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _forget_engines(self) -> None:
        self._engines: dict[asyncio.AbstractEventLoop, tuple[Session, LoopDriver]] = {}

    def _engine(self) -> tuple[Session, LoopDriver]:
        engines, loop = self._engines, asyncio.get_running_loop()
        if not (engine := engines.get(loop)):
            for other in tuple(engines):
                if other.is_closed():  # by hand, without finishing its async generators
                    engines.pop(other)[1].end()
            driver = LoopDriver()
            engine = engines[loop] = (session := self._new_session(driver)), driver
            driver.close_with_loop(session, partial(engines.pop, loop, None))
        return engine

    async def _run(self, operation: Callable[[Session, *Arguments], Steps[T]], *arguments: *Arguments) -> T:
        session, driver = self._engine()
        return await driver.run_here(operation(session, *arguments))
