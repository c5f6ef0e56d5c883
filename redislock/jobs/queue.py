"""`Queue` and `AsyncQueue`. They differ only in how they wait."""

import builtins
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypedDict, TypeVar, Unpack, overload

from ..api.base_client import BaseClient
from ..api.base_lease import D
from ..api.client import AsyncClient, Client
from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..locks.keys import encode_name
from ..locks.options import Duration, count, seconds, shown, timeout_seconds
from ..locks.session import Session
from ..runtime import Steps, from_signal_handler
from ..values import Codec, ExactJson, TooLong, codec_for, loads_evolved
from .protocol import Counts, DeadJob
from .store import Store
from .taking import AsyncTaking, Taking

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

LARGEST_JOB = 2**20
LONGEST_DELAY = 100 * 366 * 86400.0
LATEST = 7258118400.0  # the year 2200; Redis's scores would round later times
LONGEST_RETRY_DELAY = 3600.0


class QueueOptions(TypedDict, total=False):
    max_attempts: int
    retry_delay: Duration
    ttl: Duration | None


class BaseQueue(Generic[D, T]):
    _client_type: ClassVar[type]

    @overload
    def __init__(
        self, client: BaseClient[D, Any], name: str, *, type: type[T], **options: Unpack[QueueOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: "BaseQueue[D, Any]",
        client: BaseClient[D, Any],
        name: str,
        *,
        type: object = None,
        **options: Unpack[QueueOptions],
    ) -> None: ...
    def __init__(
        self,
        client: BaseClient[D, Any],
        name: str,
        *,
        type: object = None,
        max_attempts: int = 5,
        retry_delay: Duration = 1,
        ttl: Duration | None = None,
    ) -> None:
        """Nothing is sent until the first use. The options, with their defaults:

        - `type=None`: the type of the values. Without one they are plain JSON.
        - `max_attempts=5`: after so many failures or crashes, a job is kept as dead.
        - `retry_delay=1`: the wait after a first failure. It doubles each time, up to an hour.
        - `ttl=None`: how long a job stays with a worker that has died. The default is the client's.
        """
        if not isinstance(client, self._client_type):
            raise TypeError("Queue takes a redislock.Client, and AsyncQueue a redislock.AsyncClient")
        attempts = count("max_attempts", max_attempts, 1, 10**9)
        self._client: BaseClient[D, Any] = client
        self._store = Store(name, ttl, attempts, retry_delay, LONGEST_RETRY_DELAY)
        self._codec: Codec = ExactJson() if type is None else codec_for(type)
        self._loads: Callable[[bytes], T] = partial(loads_evolved, self._codec)

    def __repr__(self) -> str:
        return f"<{builtins.type(self).__name__} {self.name!r}>"

    @property
    def name(self) -> str:
        return self._store.name

    def _put(
        self, session: Session, value: T, delay: Duration | None, at: datetime | None, key: str | None
    ) -> Steps[int]:
        if at is None:
            timing, time = b"in", seconds("delay", 0 if delay is None else delay, most=LONGEST_DELAY)
        elif delay is not None:
            raise TypeError("give delay or at, not both")
        elif not isinstance(at, datetime) or at.utcoffset() is None:
            raise TypeError(f"at must be a datetime with a time zone, not {shown(at)}")
        else:
            timing, time = b"at", at.timestamp()
        if time >= LATEST:
            raise ValueError(f"at must be before the year 2200, not {at}")
        try:
            data = self._codec.dumps(value)
        except TooLong as error:
            raise ValueError(f"the job {error}; the limit is {LARGEST_JOB:,} bytes") from None
        except Exception as error:
            if from_signal_handler(error):
                raise
            raise TypeError(
                f"cannot put the {type(value).__name__} in queue {self.name!r}: {error}"
            ) from error
        assert isinstance(data, bytes)
        if len(data) > LARGEST_JOB:
            raise ValueError(
                f"the job is {len(data):,} bytes; the limit is {LARGEST_JOB:,}, so put an id instead"
            )
        return self._store.put(session, None if key is None else _encode(key), data, timing, time)

    def _dead(self, session: Session, limit: int, after: int) -> Steps[list[DeadJob]]:
        return self._store.dead(session, count("limit", limit, 0, 10**6), count("after", after, 0, 2**53))


def _encode(key: str) -> bytes:
    return encode_name(key, "a job's key")


def _number(id: int) -> bytes:
    return b"%d" % count("a dead job's id", id, 0, 2**53)


class Queue(BaseQueue[ThreadDriver, T]):
    """Delayed jobs, for threads. Each is done at least once, by one worker at a time."""

    _client_type = Client

    def put(
        self, value: T, *, delay: Duration | None = None, at: datetime | None = None, key: str | None = None
    ) -> None:
        """Adds a job, due now, after `delay` or `at` a time. It replaces any that waits under `key`."""
        session, driver = self._client._engine()
        driver.run_here(self._put(session, value, delay, at, key))

    def take(self, timeout: Duration | None = None) -> Taking[T]:
        """For `with`: waits for a due job, which is done if the block ends normally. Raises `LockTimeout`."""
        return Taking(self._client, self._store, self._loads, timeout_seconds(timeout))

    def cancel(self, key: str) -> bool:
        """Removes the job that waits under `key`, and says whether there was one. A running job goes on."""
        session, driver = self._client._engine()
        return driver.run_here(self._store.change(session, "cancel", b"=" + _encode(key)))

    def counts(self) -> Counts:
        """How many jobs are waiting, due, running and dead."""
        session, driver = self._client._engine()
        return driver.run_here(self._store.counts(session))

    def dead(self, limit: int = 100, *, after: int = 0) -> list[DeadJob]:
        """The dead jobs, oldest first. For the next page, give the last one's id as `after`."""
        session, driver = self._client._engine()
        return driver.run_here(self._dead(session, limit, after))

    def retry(self, id: int) -> bool:
        """Makes a dead job due, with all its attempts. False if it is gone, or its key has a newer one."""
        session, driver = self._client._engine()
        return driver.run_here(self._store.change(session, "retry", _number(id)))

    def drop(self, id: int) -> bool:
        """Deletes a dead job, and says whether there was one."""
        session, driver = self._client._engine()
        return driver.run_here(self._store.change(session, "drop", _number(id)))


class AsyncQueue(BaseQueue[AsyncDriver, T]):
    """Delayed jobs, for asyncio and trio. Each is done at least once, by one worker at a time."""

    _client_type = AsyncClient

    async def put(
        self, value: T, *, delay: Duration | None = None, at: datetime | None = None, key: str | None = None
    ) -> None:
        """Adds a job, due now, after `delay` or `at` a time. It replaces any that waits under `key`."""
        session, driver = self._client._engine()
        await driver.run_here(self._put(session, value, delay, at, key))

    def take(self, timeout: Duration | None = None) -> AsyncTaking[T]:
        """For `async with`: a due job, which is done if the block ends normally. Raises `LockTimeout`."""
        return AsyncTaking(self._client, self._store, self._loads, timeout_seconds(timeout))

    async def cancel(self, key: str) -> bool:
        """Removes the job that waits under `key`, and says whether there was one. A running job goes on."""
        session, driver = self._client._engine()
        return await driver.run_here(self._store.change(session, "cancel", b"=" + _encode(key)))

    async def counts(self) -> Counts:
        """How many jobs are waiting, due, running and dead."""
        session, driver = self._client._engine()
        return await driver.run_here(self._store.counts(session))

    async def dead(self, limit: int = 100, *, after: int = 0) -> list[DeadJob]:
        """The dead jobs, oldest first. For the next page, give the last one's id as `after`."""
        session, driver = self._client._engine()
        return await driver.run_here(self._dead(session, limit, after))

    async def retry(self, id: int) -> bool:
        """Makes a dead job due, with all its attempts. False if it is gone, or its key has a newer one."""
        session, driver = self._client._engine()
        return await driver.run_here(self._store.change(session, "retry", _number(id)))

    async def drop(self, id: int) -> bool:
        """Deletes a dead job, and says whether there was one."""
        session, driver = self._client._engine()
        return await driver.run_here(self._store.change(session, "drop", _number(id)))
