"""`Election` and `AsyncElection`: a lock that is taken again after each loss, and that others can watch."""

import contextlib
import copy
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, TypeVar

from ..coordination import election
from ..errors import LockLost, LockUnavailable
from ..locks.options import WaitOptions, shown
from ..locks.session import Session
from ..runtime import Steps, T, from_signal_handler, log, now, sleep
from .lease import AsyncLease, Lease
from .lock import AsyncLock, Lock

LockType = TypeVar("LockType", Lock, AsyncLock)
SHORTEST_ROUND = 0.1  # so that terms which fail at once do not spin


def with_id(id: str | None, options: WaitOptions) -> WaitOptions:
    if refused := {"label", "shared", "if_busy"} & set(options):
        raise TypeError(
            f"an election has one leader, which is known by its `id`; leave out `{refused.pop()}`"
        )
    if id is not None and not (isinstance(id, str) and id):
        raise (ValueError if id == "" else TypeError)(f"id must be some text, not {shown(id)}")
    return {**options, "label": id}


class _Candidacy(Generic[LockType]):
    """Decides, after each round of standing and leading, whether there is another."""

    def __init__(self, lock: LockType) -> None:
        self._lock: LockType = lock
        self._outage = election.Outage()
        self._standing_since = self._round_began = now()
        self._setback: Exception | None = None
        self._lease: Lease | AsyncLease | None = None
        self._failed_while_leading = False
        self._pid = os.getpid()  # to a forked child the lease is lost, but the child is no candidate

    @property
    def deadline(self) -> float:
        """For the next term to begin."""
        return self._standing_since + self._lock._options.timeout

    def next_lock(self, kind: type[LockType]) -> LockType:
        """After a try that failed, it waits only for what is left of the `timeout`."""
        options = copy.copy(self._lock._options)
        if self._setback:
            options.timeout = max(0.0, round(self.deadline - now(), 3))
        return kind(self._lock._client, self._lock._keys, options)

    @contextlib.contextmanager
    def round(self) -> Iterator[None]:
        """Swallows what a loss or an outage has caused."""
        self._lease, self._failed_while_leading, self._round_began = None, False, now()
        try:
            yield
        except Exception as error:
            if self._lease:
                self._standing_since = now()
            is_deposed = self._lease and not self._failed_while_leading
            is_outage = isinstance(error, LockUnavailable) or (
                isinstance(error, LockLost) and not self._lease
            )
            has_time = self._lease or now() < self.deadline
            stands_again = os.getpid() == self._pid and (is_deposed or (is_outage and has_time))
            if from_signal_handler(error) or not stands_again:
                raise
            if not isinstance(error, LockLost | LockUnavailable):
                log.warning(
                    "the leader of %r raised after its term had ended", self._lock.name, exc_info=error
                )
            self._setback = error

    @contextlib.contextmanager
    def term(self, lease: Lease | AsyncLease) -> Iterator[None]:
        self._lease = lease
        self._outage.end()
        try:
            yield
        except Exception:
            self._failed_while_leading = not lease.lost
            raise

    def announce(self, session: Session) -> Steps[None]:
        return election.announce(session, self._lock._keys[0], self._lock._options.ttl)

    def pause(self, session: Session) -> Steps[None]:
        if isinstance(self._setback, LockUnavailable):
            yield from self._outage.endure(session, self._setback, self.deadline)
        yield sleep(self._round_began + SHORTEST_ROUND - now())


class BaseElection(Generic[LockType]):
    def __init__(self, lock: LockType) -> None:
        self._lock: LockType = lock

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def name(self) -> str:
        return self._lock.name


class Election(BaseElection[Lock]):
    """Leader election, for threads. Candidates take their turns in order of arrival."""

    def run(self, lead: Callable[[Lease], T]) -> T:
        """Calls `lead(lease)` in each term, and stands again after a loss or an outage.

        It ends when `lead` returns or raises while it is leading, with that result.
        """
        if not callable(lead) or inspect.iscoroutinefunction(lead):
            raise TypeError(f"run() takes a `def` that is given the lease, not {shown(lead)}")
        client, candidacy = self._lock._client, _Candidacy(self._lock)
        while True:
            session, driver = client._engine()  # `configure` may have replaced the last round's
            try:
                with candidacy.round(), candidacy.next_lock(Lock) as lease, candidacy.term(lease):
                    driver.run(candidacy.announce(session))
                    return lead(lease)
            finally:
                driver.run(candidacy.announce(session))
            client._run(candidacy.pause)

    def leader(self) -> str | None:
        """The id of the leader, or None."""
        session, driver = self._lock._client._engine()
        return driver.run(election.leader(session, self._lock._keys[0]))

    def watch(self) -> Iterator[str | None]:
        """The present leader and then each change, by push. It goes on through an outage."""
        watch = election.Watch()
        while True:
            session, driver = self._lock._client._engine()
            if term := driver.run(watch.next_term(session, self._lock._keys[0])):
                yield term.leader


class AsyncElection(BaseElection[AsyncLock]):
    """Leader election, for asyncio and trio. A loss cancels `lead`, unless `cancel_on_lost=False`."""

    async def run(self, lead: Callable[[AsyncLease], Awaitable[T]]) -> T:
        """Awaits `lead(lease)` in each term, and stands again after a loss or an outage.

        It ends when `lead` returns or raises while it is leading, with that result.
        """
        if not callable(lead):
            raise TypeError(f"run() takes an `async def` that is given the lease, not {shown(lead)}")
        client, candidacy = self._lock._client, _Candidacy(self._lock)
        while True:
            session, driver = client._engine()  # `configure` may have replaced the last round's
            try:
                with candidacy.round():
                    async with candidacy.next_lock(AsyncLock) as lease:
                        with candidacy.term(lease):
                            await driver.run(candidacy.announce(session))
                            return await lead(lease)
            finally:
                await driver.run(candidacy.announce(session))
            await client._run(candidacy.pause)

    async def leader(self) -> str | None:
        """The id of the leader, or None."""
        session, driver = self._lock._client._engine()
        return await driver.run(election.leader(session, self._lock._keys[0]))

    async def watch(self) -> AsyncIterator[str | None]:
        """The present leader and then each change, by push. It goes on through an outage."""
        watch = election.Watch()
        while True:
            session, driver = self._lock._client._engine()
            if term := await driver.run(watch.next_term(session, self._lock._keys[0])):
                yield term.leader
