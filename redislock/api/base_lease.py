"""What a caller has while it holds a lock, and the operations that both kinds of lease run."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import ClassVar, Generic, NoReturn, Protocol, Self, TypeVar

from ..drivers.awaiting import Body
from ..drivers.base import Driver
from ..errors import LockError
from ..locks import acquire, holding, release, sites
from ..locks.keys import LockKeys
from ..locks.options import Duration, Options
from ..locks.records import where_of
from ..locks.session import Session
from ..locks.state import Claim, LeaseState
from ..runtime import Steps, T, invoke, log, notice_fork, now
from . import blocks, deadlocks, statements
from .blocks import Block, Entry, Registry

D = TypeVar("D", bound=Driver)


class Trace(Protocol):
    """What telemetry hears of one lease. It is never called under the mutex: an exporter may block."""

    def granted(self) -> None: ...
    def refused(self, error: BaseException | None) -> None: ...
    def ended(self, loss: str | None) -> None: ...


class BaseLease(Generic[D]):
    __slots__ = (
        "__weakref__", "_body", "_driver", "_entry", "_host", "_own_block", "_session", "_state", "_trace",
    )  # fmt: skip

    _tracer: ClassVar[Callable[[LeaseState], Trace] | None] = None  # set by redislock.telemetry

    def __init__(self, session: Session, driver: D, keys: tuple[LockKeys, ...], options: Options) -> None:
        self._session, self._driver = session, driver
        self._state = LeaseState(keys, options, self)
        self._entry: Entry[Self] | None = None  # with the lock object that it came from
        self._own_block: Block[Self] | None = None  # `with lease:`
        self._host: object = None  # the task in which a sync caller is waiting for it
        self._body: Body | None = None  # of its `async with`
        self._trace = BaseLease._tracer(self._state) if BaseLease._tracer else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a lease cannot be pickled; to pass it to another process, use detach() and adopt()")

    @property
    def name(self) -> str:
        """The lock's name; the first in order, for `lock_all`."""
        return self._state.keys[0].name

    @property
    def token(self) -> str:
        """What `inspect` shows for this holder and `force_release` accepts; of `name`, for `lock_all`."""
        claim = next(claim for claim in self._state.claims if claim.keys.name == self.name)
        return claim.owner.partition(b" ")[0].decode()

    @property
    def fence(self) -> int:
        """The fencing token: a number above that of every earlier grant of this name."""
        if len(self._state.claims) > 1:
            raise LockError(f"{self._state} has a fence for each name: use `fences`")
        self._session.servers.only("a fence")
        return self._state.claims[0].fence

    @property
    def fences(self) -> dict[str, int]:
        self._session.servers.only("a fence")
        return dict(sorted((claim.keys.name, claim.fence) for claim in self._state.claims))

    @property
    def lost(self) -> bool:
        """Whether the lease ended before its release. Once true, it stays true."""
        notice_fork()
        if self._state.is_overdue(now()):
            with self._driver.mutex:
                return self._state.is_lost(now())
        return self._state.loss is not None

    @property
    def held(self) -> bool:
        return not self.lost and not self._state.ended

    @property
    def remaining(self) -> float:
        """Seconds for which the lease is safe even if no renewal succeeds."""
        return max(0.0, min(claim.deadline for claim in self._state.claims) - now()) if self.held else 0.0

    def check(self) -> None:
        """Raises `LockLost` unless the lease is held. It asks no server."""
        if not self.held:
            holding.require_held(self._state)

    def _on_wait(self, keys: LockKeys) -> None:
        if self._host:
            deadlocks.refuse_to_block_loop(self._session, keys, self._state.options.mode, self._host)

    def _on_lost(self, claim: Claim, cause: str) -> None:
        self._session.counts.lost += 1
        self._driver.soon(self._interrupt)
        if on_lost := self._state.options.on_lost:
            self._driver.notify(partial(on_lost, self), inspect.iscoroutinefunction(on_lost))
        if self._entry:
            self._entry.bury()
        self._end_trace_soon()
        if self._state not in claim.leases[1:]:  # those have only re-entered it
            self._session.history.lost(claim, cause)
        log.warning(
            "%s. It was taken at %r", self._state.loss, where_of(self._state.where.decode(errors="replace"))
        )

    def _on_left(self) -> None:
        """Gives the lock back without waiting."""
        self._session.cleanup.undo(self._state.end())
        self._state.finish()
        for entry in filter(None, (self._entry, self._own_block)):
            entry.close()
        self._end_trace_soon()

    def _end_trace_soon(self) -> None:
        if self._trace:
            self._driver.in_thread(partial(self._trace.ended, self._state.loss))

    def _acquire(
        self, timeout: float, registry: Registry[Self], task: object, frame: FrameType | None, may_fail: bool
    ) -> Steps[Self]:
        """`frame` is that of the `with` statement, if there is one."""
        session, state = self._session, self._state
        state.locate(sites.of_frame(frame or sys._getframe(1)), task or self._host, timeout == math.inf)
        wanted = deadlocks.reenter(session, state, task, may_fail) if blocks.innermost.get() else state.keys
        yield from acquire.acquire(session, state, wanted, timeout)
        if self._trace:
            yield from invoke(self._trace.granted)
        entry = (
            Block(registry, self, task, task or self._host, frame) if frame else Entry(registry, self, task)
        )
        self._entry, self._host = entry, None
        registry[entry] = None
        if not frame:
            deadlocks.note_holds(state.claims, encloses=False)
        elif task:
            self._entered(task)
        return self

    def _adopt(self, ticket: holding.Ticket) -> Steps[Self]:
        self._state.locate(sites.of_frame(sys._getframe(1)), blocks.running_task(), False)
        yield from holding.adopt(self._session, self._state, ticket)
        if self._trace:
            yield from invoke(self._trace.granted)
        return self

    def _enter(self, task: object, frame: FrameType) -> Self:
        """`with lease:`."""
        self.check()
        if self._own_block and self._own_block.lease:
            raise LockError(f"{self!r} is already in a `with` block")
        self._state.bind(statements.beginning_in(frame))
        self._own_block = Block(Registry(), self, task, blocks.running_task(), frame)
        if task:
            self._entered(task)
        return self

    def _entered(self, task: object) -> None:
        """An `async with` has begun."""

    def _interrupt(self) -> None:
        """Stops the body of its block, if that can be done."""

    def _release(self) -> Steps[None]:
        steps = release.release(self._session, self._state)
        return self._then_end(steps) if self._trace or type(self._entry) is Entry else steps

    def _detach(self, ttl: Duration | None) -> Steps[str]:
        return self._then_end(holding.detach(self._session, self._state, ttl))

    def _abandon(self, unused: bool = False) -> Steps[None]:
        return self._then_end(release.abandon(self._session, self._state, unused))

    def _undo(self) -> Steps[None]:
        """After an acquisition that raised, perhaps at its very end."""
        error = sys.exception()
        if self._entry:
            self._entry.close()
        yield from release.abandon(self._session, self._state, unused=True)
        if self._trace:
            yield from invoke(partial(self._trace.refused, error))

    def _undo_detach(self) -> Steps[None]:
        if self._state.ended:
            yield from self._abandon(unused=True)

    def _then_end(self, steps: Steps[T]) -> Steps[T]:
        result = yield from steps
        if type(self._entry) is Entry:  # a block's is closed by its exit, which must find it after a release
            self._entry.close()
        if self._trace:
            yield from invoke(partial(self._trace.ended, self._state.loss))
        return result
