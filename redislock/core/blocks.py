"""Nesting: which `with` blocks enclose the running code, and which lease a block or caller should release."""

from __future__ import annotations

import sys
import traceback
from contextvars import ContextVar
from threading import get_ident
from types import FrameType
from typing import Any

from ..errors import Deadlock, LockError
from .keys import Place
from .lease import BaseLease, describe
from .options import EXCLUSIVE

Registry = dict[BaseLease, "Claim"]  # a lock object's open leases
innermost: ContextVar[Block | None] = ContextVar("redislock_block", default=None)


class Claim:
    """Who took a lease from a lock object."""

    __slots__ = ("lease", "task", "thread")

    def __init__(self, lease: BaseLease, task: Any) -> None:
        self.lease, self.task, self.thread = lease, task, get_ident()

    def is_callers(self, task: Any) -> bool:
        # Sync code knows no task, but may be running in one.
        return self.thread == get_ident() and (task is None or self.task is None or task is self.task)


class Block(Claim):
    """An open `with` block."""

    __slots__ = ("frame", "outer", "registry", "token")

    def __init__(self, registry: Registry, lease: BaseLease, task: Any, frame: FrameType | None) -> None:
        self.lease, self.task, self.thread = lease, task, get_ident()
        self.frame = frame  # that of the `with` statement
        self.registry: Registry | None = registry  # None once the block has been left
        outer = innermost.get()
        while outer and outer.registry is None:
            outer = outer.outer
        self.outer: Block | None = outer
        self.token: Any = innermost.set(self)
        registry[lease] = self

    def encloses_caller(self, task: Any) -> bool:
        if self.registry is None or not self.is_callers(task):
            return False
        # A child task has a copy of our context. Only the original accepts our token.
        top = innermost.get()
        try:
            innermost.reset(self.token)
        except ValueError:
            return False
        self.token = innermost.set(top)
        return True


def register(registry: Registry, lease: BaseLease, task: Any, frame: FrameType | None) -> None:
    if frame:
        Block(registry, lease, task, frame)
    else:
        lease._registry, registry[lease] = registry, Claim(lease, task)
    if lease._trace:
        lease._trace.granted()


def enter_lease(lease: BaseLease, task: Any) -> None:
    """`with lease:`. The block is in a registry of its own, so its exit cannot mistake it."""
    lease.check()
    if lease._own_block:
        raise LockError(f"{lease!r} is already in a `with` block")
    lease._own_block = {}
    Block(lease._own_block, lease, task, None)


def unregister(registry: Registry, lease: BaseLease) -> None:
    """For an acquisition that is raising, perhaps at its very end."""
    if lease._trace:
        lease._trace.refused(sys.exception())
    claim = registry.pop(lease, None)
    if isinstance(claim, Block):
        claim.registry = None


def current_lease() -> Any:
    """The lease of the innermost open `with` block or decorated call, or None."""
    block = innermost.get()
    while block and (block.registry is None or block.lease._ended):
        block = block.outer
    return block and block.lease


def reenter(lease: BaseLease, task: Any, may_fail: bool) -> tuple[Place, ...]:
    """Shares the holds of enclosing blocks with a new lease. Returns the places left to acquire.

    With `may_fail` the caller takes "busy" for an answer, so it cannot deadlock.
    """
    wanted = {place.key: place for place in lease._places}
    options, engine = lease._options, lease._engine
    block = innermost.get()
    while block:
        outer = block.lease
        shared = [hold for hold in outer._holds if hold.place.key in wanted]
        comparable = shared and not outer._ended and outer._engine.scope == engine.scope
        if comparable and not outer._engine.closed and block.encloses_caller(task):
            for hold in shared:
                if not options.reentrant:
                    problem = "is already held by an enclosing block; pass reentrant=True to re-enter it"
                elif hold.mode not in (EXCLUSIVE, options.mode):
                    problem = (
                        "is shared by an enclosing block, and cannot be upgraded; leave that block first"
                    )
                elif outer._engine is not engine:
                    problem = "is held by an enclosing block through another client; use one client for both"
                else:
                    outer.check()
                    lease._holds.append(hold)
                    hold.leases.append(lease)
                    del wanted[hold.place.key]
                    continue
                if not may_fail:
                    raise Deadlock(f"lock {hold.place.name!r} {problem}")
        block = block.outer
    return tuple(wanted.values())


def leave(registry: Registry, places: tuple[Place, ...], task: Any) -> Block:
    """Closes the block that an exit belongs to."""
    block = innermost.get()
    if block and block.registry is registry and block.thread == get_ident() and block.task is task:
        try:
            innermost.reset(block.token)
        except ValueError:
            block = _find_block(registry, places, task)
    else:
        block = _find_block(registry, places, task)
    block.registry = block.token = block.frame = None
    del registry[block.lease]
    return block


def leave_after_signal(registry: Registry) -> BaseLease:
    """For an exit that was interrupted inside `leave`, perhaps after its token was used."""
    *_, block = (
        claim for claim in list(registry.values()) if type(claim) is Block and claim.is_callers(None)
    )
    unregister(registry, block.lease)
    return block.lease


def _find_block(registry: Registry, places: tuple[Place, ...], task: Any) -> Block:
    block = innermost.get()
    while block:
        if block.registry is registry and block.encloses_caller(task):
            return block
        block = block.outer
    # Frameworks may enter a block in one thread and context, and leave it in another.
    # If it is a generator's `with` statement, the frame is still the same.
    blocks = [claim for claim in list(registry.values()) if isinstance(claim, Block)]
    by_frame = {block.frame: block for block in blocks}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame in by_frame:
            return by_frame[frame]
    if len(blocks) != 1:
        raise LockError(
            f"cannot tell which of {len(blocks)} open blocks on {describe(places)} is being left, because it "
            "was entered in another thread or task; make a new lock object for each use"
        )
    return blocks[0]


def callers_lease(registry: Registry, places: tuple[Place, ...], task: Any) -> Any:
    """The lease that `Lock.release()` means."""
    claims = [claim for claim in list(registry.values()) if not claim.lease._ended]
    own = [claim for claim in claims if claim.is_callers(task)]
    # asyncio.wait_for(lock.acquire()) runs in a task of its own, which has ended by now.
    if not own and len(claims) == 1 and claims[0].task and claims[0].task.done():
        own = claims
    if not own:
        raise LockError(
            f"this thread or task has no lease on {describe(places)} from this object; "
            "to release another's, call release() on its lease"
        )
    return own[-1].lease
