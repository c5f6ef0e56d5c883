"""`with queue.take() as job`: the block, its job and its lease."""

import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, Generic, NoReturn, TypeVar

from ..api.blocks import running_task
from ..api.lease import AsyncLease, Exit, Lease
from ..api.statements import beginning_in, watched
from ..coordination.maker import Maker
from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..errors import LockError, LockTimeout
from ..locks import acquire, sites
from ..runtime import Invoke, Steps, T, from_signal_handler, invoke, log, now
from .protocol import DONE
from .store import JobClaim, Store

L = TypeVar("L", Lease, AsyncLease)
D = TypeVar("D")
_LEFT = "its lease was lost, or given up before the block ended"


@dataclass(slots=True)
class Job(Generic[T, L]):
    """A job in the hands of one worker. `attempt` counts from 1."""

    value: T
    key: str | None
    attempt: int
    lease: L


def _refuse(*_arguments: object, **_options: object) -> NoReturn:
    raise LockError("a job's lease has no call() or detach(); guard your writes with its fence")


class JobLease(Lease):
    __slots__ = ()
    call = detach = _refuse


class AsyncJobLease(AsyncLease):
    __slots__ = ()
    call = detach = _refuse


class BaseTaking(Generic[T, D, L]):
    __slots__ = ("_claim", "_client", "_lease", "_loads", "_store", "_timeout")

    def __init__(self, client: Maker[D], store: Store, loads: Callable[[bytes], T], timeout: float) -> None:
        self._client, self._store, self._loads, self._timeout = client, store, loads, timeout

    def _begin(self, lease: L, frame: FrameType, task: object) -> Steps[Job[T, L]]:
        if hasattr(self, "_lease"):
            raise LockError("each `with` needs a take() of its own")
        self._lease: L = lease
        lease._state.bind(beginning_in(frame))
        lease._state.locate(sites.of_frame(frame), task, False)
        return self._take(lease, task)

    def _take(self, lease: L, task: object) -> Steps[Job[T, L]]:
        session, state, store, deadline = lease._session, lease._state, self._store, now() + self._timeout
        while True:
            self._claim: JobClaim = store.new_claim(session, state.add, state.where)
            claim = self._claim
            if not (yield from store.take(session, claim, deadline)):
                raise LockTimeout(
                    f"queue {store.name!r} has no job that is due; gave up after {self._timeout:g} s",
                    name=store.name,
                )
            value, error = yield Invoke(partial(self._loads, claim.job.data))
            if error and from_signal_handler(error):
                raise error
            if error:  # an attempt like any other, since a worker of another version may yet read it
                log.warning("a job of queue %r does not fit its type (%s)", store.name, type(error).__name__)
                claim.outcome = store.failure(claim.job.attempt, f"its value does not fit the type: {error}")
            elif not state.is_lost(now()):
                break
            yield from acquire.give_up(session, state, 0)
        acquire.grant(session, state)
        if lease._trace:
            yield from invoke(lease._trace.granted)
        if task:
            lease._entered(task)
        claim.outcome = store.failure(claim.job.attempt, _LEFT)
        return Job(value, claim.job.key, claim.job.attempt, lease)

    def _conclude(self, error: BaseException | None) -> None:
        if self._lease.held:
            self._claim.outcome = (
                DONE if error is None else self._store.failure(self._claim.job.attempt, error)
            )


class Taking(BaseTaking[T, ThreadDriver, Lease]):
    __slots__ = ()

    def __enter__(self) -> Job[T, Lease]:
        session, driver = self._client._engine()
        lease = JobLease(session, driver, (self._store.keys(session),), self._store.options(session))
        return driver.run_here(self._begin(lease, sys._getframe(1), None), lease._undo)

    @watched
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _traceback: object
    ) -> None:
        try:
            self._conclude(error)
        finally:
            self._lease._leave(None, kind)


class AsyncTaking(BaseTaking[T, AsyncDriver, AsyncLease]):
    __slots__ = ()

    def __aenter__(self) -> Coroutine[Any, Any, Job[T, AsyncLease]]:
        session, driver = self._client._engine()
        lease = AsyncJobLease(session, driver, (self._store.keys(session),), self._store.options(session))
        return driver.run_here(self._begin(lease, sys._getframe(1), driver.current_task()), lease._undo)

    @watched
    def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> Exit:
        self._conclude(error)
        return self._lease._leave(None, error, running_task())
