"""What a caller has while it holds a lock, and the operations that both kinds of lease run."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import ClassVar, Generic, Protocol, Self, TypeVar

from ..drivers.base import Driver
from ..errors import LockError
from ..locks import acquire, holding, release
from ..locks.keys import LockKeys
from ..locks.options import Duration, Options
from ..locks.session import Session
from ..locks.state import LeaseState
from ..runtime import Steps, T, invoke, log, now
from . import blocks
from .blocks import Block, Entry, Registry, Task

D = TypeVar("D", bound=Driver)


class Trace(Protocol):
    """What telemetry hears of one lease. It is never called under the mutex: an exporter may block."""

    def granted(self) -> None: ...
    def refused(self, error: BaseException | None) -> None: ...
    def ended(self, loss: str | None) -> None: ...


class BaseLease(Generic[D]):
    __slots__ = (
        "__weakref__",
        "_driver",
        "_own_block",
        "_registry",
        "_session",
        "_state",
        "_trace",
    )

    _tracer: ClassVar[Callable[[LeaseState], Trace] | None] = None  # set by redislock.telemetry

    def __init__(self, session: Session, driver: D, keys: tuple[LockKeys, ...], options: Options) -> None:
        self._session, self._driver = session, driver
        self._state = LeaseState(keys, options, self)
        self._registry: Registry[Self] | None = (
            None  # where Lock.release() looks for it, if it is in no block
        )
        self._own_block: Registry[Self] | None = None
        self._trace = BaseLease._tracer(self._state) if BaseLease._tracer else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._state}>"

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

    def _on_lost(self) -> None:
        self._session.counts.lost += 1
        log.warning("%s", self._state.loss)
        self._interrupt()
        if on_lost := self._state.options.on_lost:
            self._driver.notify(partial(on_lost, self), inspect.iscoroutinefunction(on_lost))
        if self._trace:
            self._driver.in_thread(partial(self._trace.ended, self._state.loss))

    def _acquire(
        self, timeout: float, registry: Registry[Self], task: Task, frame: FrameType | None, may_fail: bool
    ) -> Steps[Self]:
        """`frame` is that of the `with` statement, if there is one."""
        session, state, self._registry = self._session, self._state, registry
        wanted = blocks.reenter(session, state, task, may_fail) if blocks.innermost.get() else state.keys
        yield from acquire.acquire(session, state, wanted, timeout)
        if self._trace:
            yield from invoke(self._trace.granted)
        if frame:
            Block(registry, self, task, frame)
            self._entered(task)
            self._registry = None
        else:
            registry[self] = Entry(self, task)
        return self

    def _adopt(self, ticket: holding.Ticket) -> Steps[Self]:
        yield from holding.adopt(self._session, self._state, ticket)
        if self._trace:
            yield from invoke(self._trace.granted)
        return self

    def _enter(self, task: Task) -> Self:
        """`with lease:`. The block is in a registry of its own, so its exit cannot mistake it."""
        self.check()
        if self._own_block:
            raise LockError(f"{self!r} is already in a `with` block")
        self._own_block = {}
        Block(self._own_block, self, task, None)
        self._entered(task)
        return self

    def _entered(self, task: Task) -> None:
        """A block has begun."""

    def _interrupt(self) -> None:
        """Stops the body of its block, if that can be done."""

    def _release(self) -> Steps[None]:
        steps = release.release(self._session, self._state)
        return self._then_end(steps) if self._trace or self._registry else steps

    def _detach(self, ttl: Duration | None) -> Steps[str]:
        return self._then_end(holding.detach(self._session, self._state, ttl))

    def _abandon(self, unused: bool = False) -> Steps[None]:
        return self._then_end(release.abandon(self._session, self._state, unused))

    def _undo(self: Self) -> Steps[None]:
        """After an acquisition that raised, perhaps at its very end."""
        error = sys.exception()
        yield from release.abandon(self._session, self._state, unused=True)
        if self._registry:
            blocks.forget(self._registry, self)
        if self._trace:
            yield from invoke(partial(self._trace.refused, error))

    def _undo_detach(self) -> Steps[None]:
        if self._state.ended:
            yield from self._abandon(unused=True)

    def _then_end(self: Self, steps: Steps[T]) -> Steps[T]:
        result = yield from steps
        if self._registry:
            blocks.forget(self._registry, self)
        if self._trace:
            yield from invoke(partial(self._trace.ended, self._state.loss))
        return result
