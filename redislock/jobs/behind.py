"""Write-behind. The value waits beside its cache key, and a job under that key says that it must be saved.

The two may be on different shards. lua/v1/cache_behind.lua says how they are kept in step.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Generic

from ..api.base_lease import D
from ..api.blocks import running_task
from ..cache import AsyncCache, Cache, entries
from ..cache.base import BaseCache
from ..cache.guard import Guard
from ..cache.policy import Ttl
from ..cache.store import Visit
from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..errors import LockError, LockUnavailable
from ..locks import sites
from ..locks.keys import encode_name
from ..locks.options import LONGEST, SHORTEST_TTL, Duration, count, seconds, shown, timeout_seconds
from ..runtime import Invoke, Steps, T, from_signal_handler, log, now, sleep
from ..transport import Failure, Request
from . import protocol
from .protocol import DONE, ORDER_LASTS, Behind, Taken, Unsaved
from .store import LOOK_EVERY, JobClaim, Store

LONGEST_RETRY_DELAY = 60.0
POLITE_TRIES = 3
Batch = list[tuple[JobClaim, str, Unsaved]]


class Rows(dict[str, T]):
    """What `save_many` gets: each key's newest value. `versions[key]` rises with every `set` of that key."""

    versions: dict[str, int]


class BaseWriteBehind(Generic[T, D]):
    _cache_type: ClassVar[type]

    def __init__(
        self,
        cache: BaseCache[D, Any],
        name: str,
        save_many: Callable[[Rows[T]], object],
        *,
        delay: Duration = 1,
        type: object = None,
        batch_size: int = 100,
        retry_delay: Duration = 1,
        lease_ttl: Duration | None = None,
    ) -> None:
        """`save_many` gets a dict of key to newest value. The options, with their defaults:

        - `delay=1`: the longest that a write waits for others to join it.
        - `type=None`: the type of the values, as in the cache.
        - `batch_size=100`: the most keys in one call of `save_many`.
        - `retry_delay=1`: the wait after a row's first failure. It doubles each time, up to a minute.
        - `lease_ttl=None`: how long keys stay with a worker that has died. The default is the client's `ttl`.
        """
        if not isinstance(cache, self._cache_type):
            raise TypeError("WriteBehind takes a Cache, and AsyncWriteBehind an AsyncCache")
        if not callable(save_many):
            raise TypeError(f"save_many must be a function that takes a dict, not {shown(save_many)}")
        self._cache: BaseCache[D, Any] = cache
        self._save_many = save_many
        self._delay, self._batch_size = seconds("delay", delay), count("batch_size", batch_size, 1, 10_000)
        lease_ttl = None if lease_ttl is None else seconds("lease_ttl", lease_ttl, SHORTEST_TTL)
        self._store = Store(name, lease_ttl, 0, retry_delay, LONGEST_RETRY_DELAY)
        self._mark = b"behind " + cache._settings.keyspace.prefix  # the value of each of its jobs
        self._codec = cache._policy(None, {"type": type}).codec if type is not None else None

    def _set(self, guard: Guard, key: str, value: T, ttl: Ttl[T]) -> Steps[None]:
        """It packs the value before the operation begins, since that runs the user's code."""
        name = encode_name(key, "a cache key")
        packed = self._cache._policy(ttl, {}, self._codec).pack(key, value, {})
        return self._write(guard, key, name, packed.ttl_ms if packed.fresh_for else b"1", packed.entry)

    def _write(self, guard: Guard, key: str, name: bytes, ttl_ms: bytes, entry: bytes) -> Steps[None]:
        session, store, behind = guard.session, self._store, _behind(guard)
        try:
            for tries in itertools.count():
                # If workers keep getting to a busy key first, the value goes in, and then another job.
                began, force = now(), tries >= POLITE_TRIES
                version = yield from store.put(session, name, self._mark, b"within", self._delay)
                request = behind.set(key, version, ttl_ms, entry, force, store.options(session).ttl)
                if (yield from store.ask(session, f"set {key!r} for", request)):
                    break
            if force or now() > began + ORDER_LASTS / 2:
                yield from store.put(session, name, self._mark, b"within", self._delay)
        finally:
            guard.forget(key)

    def _work(self, guard: Guard, visit: Visit, deadline: float) -> Steps[bool]:
        """Waits a while for one batch, and saves it. Says whether to go on."""
        errors: list[Exception] = []
        try:
            first = self._claim(guard, visit)
            if (yield from self._store.take(guard.session, first, min(deadline, now() + LOOK_EVERY))):
                others = yield from self._take(guard, visit, self._batch_size - 1, self._delay)
                yield from self._save(guard, [first, *others], errors)
        except LockUnavailable as error:
            if guard.session.closed:
                return False
            if not error._may_pass:
                raise
            log.warning("%s. Write-behind will try again", error)
            yield from guard.give_back(visit)
            yield sleep(min(1, deadline - now()))
        if errors:
            what = f"{len(errors)} of the rows of {self._store.name!r}"
            log.warning("%s could not be saved, and will be tried again", what, exc_info=errors[0])
        yield from guard.give_back(visit)
        return now() < deadline

    def _flush(self, guard: Guard, visit: Visit) -> Steps[int]:
        """Keys that fail are held until the end, so that each is tried once."""
        counts, saved, errors = (yield from self._store.counts(guard.session)), 0, list[Exception]()
        left = counts.waiting + counts.running
        while left and (
            claims := (yield from self._take(guard, visit, min(left, self._batch_size), LONGEST))
        ):
            left -= len(claims)
            saved += yield from self._save(guard, claims, errors)
            visit.claims = [claim for claim in visit.claims if not claim.settled]
        yield from guard.give_back(visit)
        if errors:
            raise errors[0]
        return saved

    def _claim(self, guard: Guard, visit: Visit) -> JobClaim:
        where = sites.where(sites.of_frame(sys._getframe()), running_task())
        return self._store.new_claim(guard.session, visit.claims.append, where)

    def _take(self, guard: Guard, visit: Visit, most: int, early: float) -> Steps[list[JobClaim]]:
        """It asks for more at a time while there are more."""
        taken: list[JobClaim] = []
        has_more = True
        while has_more and len(taken) < most:
            claims = [self._claim(guard, visit) for _ in range(min(most - len(taken), 4 + 4 * len(taken)))]
            requests = [protocol.take(each.keys, each.owner, each.options, 0, early) for each in claims]
            for claim, reply in zip(claims, (yield from self._ask(guard, requests)), strict=True):
                if isinstance(reply, Taken) and self._store.accept(guard.session, claim, reply):
                    taken.append(claim)
                elif reply:
                    has_more = False
                    claim.settle(not isinstance(reply, Taken))
        return taken

    def _save(self, guard: Guard, claims: list[JobClaim], errors: list[Exception]) -> Steps[int]:
        """Ends the jobs that are done. Returns how many rows it saved."""
        if any(claim.job.data != self._mark for claim in claims):
            raise LockError(
                f"the name {self._store.name!r} is also a Queue's, or another cache's; use another"
            )
        behind, keys, batch = _behind(guard), [claim.job.key or "" for claim in claims], Batch()
        reads = [behind.read(key, claim.fence) for claim, key in zip(claims, keys, strict=True)]
        for claim, key, unsaved in zip(claims, keys, (yield from self._ask(guard, reads)), strict=True):
            claim.outcome = self._store.failure(claim.job.attempt, "") if unsaved else DONE
            batch += [(claim, key, unsaved)] if unsaved else []
        saved = yield from self._save_or_split(batch, errors)
        yield from self._ask(guard, [behind.saved(key, unsaved.version) for _, key, unsaved in saved])
        for claim, _, _ in saved:
            claim.outcome = DONE
        done = [claim for claim in claims if claim.outcome is DONE]
        for claim in done:
            claim.end()
        yield from guard.session.cleanup.release(done, 0)
        return len(saved)

    def _save_or_split(self, batch: Batch, errors: list[Exception]) -> Steps[Batch]:
        """Returns the part that was saved. Halving a batch that fails finds its bad rows."""
        if not (batch := [row for row in batch if row[0].schedule(now())]):
            return []
        _, error = yield Invoke(partial(self._call, batch))
        if not error:
            return batch
        if from_signal_handler(error):
            raise error
        if len(batch) == 1:
            errors.append(error)
            return []
        first = yield from self._save_or_split(batch[: len(batch) // 2], errors)
        return first + (yield from self._save_or_split(batch[len(batch) // 2 :], errors))

    def _call(self, batch: Batch) -> object:
        codec = self._codec or self._cache._codec
        rows = Rows((key, entries.decode_unsaved(key, unsaved.entry, codec)) for _, key, unsaved in batch)
        rows.versions = {key: unsaved.version for _, key, unsaved in batch}
        return self._save_many(rows)

    def _ask(self, guard: Guard, requests: Sequence[Request[Any]]) -> Steps[list[Any]]:
        replies = yield from guard.transport.request_many(
            requests, now() + self._store.options(guard.session).ttl
        )
        guard.session.require_open()
        if failure := next((each for each in replies if isinstance(each, Failure)), None):
            raise guard.transport.unavailable(f"save {self._store.name!r}", failure, requests[0].kind.script)
        return replies

    def _is_open(self) -> bool:
        return not self._cache._client._closed


def _behind(guard: Guard) -> Behind:
    return Behind(guard.settings.keyspace, guard.reader.channel)


class WriteBehind(BaseWriteBehind[T, ThreadDriver]):
    """Takes writes in the cache, and saves them to the database later, in batches. For threads."""

    _cache_type = Cache

    def set(self, key: str, value: T, *, ttl: Ttl[T]) -> None:
        """Readers see the value at once. It is cached until it is saved, and for `ttl` after that."""
        guard, driver = self._cache._guard()
        driver.run_here(self._set(guard, key, value, ttl))

    def run(self, timeout: Duration | None = None) -> None:
        """Saves writes as they fall due, through outages, until the timeout or until the client is closed."""
        deadline, goes_on = now() + timeout_seconds(timeout), True
        while goes_on and self._is_open():
            (guard, driver), visit = self._cache._guard(), Visit()
            goes_on = driver.run_here(self._work(guard, visit, deadline), partial(guard.give_back, visit))

    def flush(self) -> int:
        """Saves all that waits now, and returns how many rows. If any fails, it raises after the rest."""
        (guard, driver), visit = self._cache._guard(), Visit()
        return driver.run_here(self._flush(guard, visit), partial(guard.give_back, visit))


class AsyncWriteBehind(BaseWriteBehind[T, AsyncDriver]):
    """Takes writes in the cache, and saves them to the database later, in batches. For asyncio and trio."""

    _cache_type = AsyncCache

    async def set(self, key: str, value: T, *, ttl: Ttl[T]) -> None:
        """Readers see the value at once. It is cached until it is saved, and for `ttl` after that."""
        guard, driver = self._cache._guard()
        await driver.run_here(self._set(guard, key, value, ttl))

    async def run(self, timeout: Duration | None = None) -> None:
        """Saves writes as they fall due, through outages, until the timeout or until the client is closed."""
        deadline, goes_on = now() + timeout_seconds(timeout), True
        while goes_on and self._is_open():
            (guard, driver), visit = self._cache._guard(), Visit()
            goes_on = await driver.run_here(
                self._work(guard, visit, deadline), partial(guard.give_back, visit)
            )

    async def flush(self) -> int:
        """Saves all that waits now, and returns how many rows. If any fails, it raises after the rest."""
        (guard, driver), visit = self._cache._guard(), Visit()
        return await driver.run_here(self._flush(guard, visit), partial(guard.give_back, visit))
