"""Nesting: which `with` blocks enclose the running code, and which lease a caller means to release."""

from __future__ import annotations

import asyncio
import sys
import traceback
from contextvars import ContextVar, Token
from threading import get_ident
from types import FrameType
from typing import Any, Generic, Protocol, TypeVar

from ..errors import Deadlock, LockError
from ..locks.holding import require_held
from ..locks.keys import LockKeys
from ..locks.options import EXCLUSIVE
from ..locks.session import Session
from ..locks.state import LeaseState, describe

Task = asyncio.Task[Any] | None  # sync code knows no task, though it may be running in one


class Leased(Protocol):
    _state: LeaseState
    _session: Session


L = TypeVar("L", bound=Leased)


class Entry(Generic[L]):
    """Who took a lease from a lock object."""

    __slots__ = ("lease", "task", "thread")

    def __init__(self, lease: L, task: Task) -> None:
        self.lease, self.task, self.thread = lease, task, get_ident()

    def is_callers(self, task: Task) -> bool:
        return self.thread == get_ident() and (task is None or self.task is None or task is self.task)


Registry = dict[L, Entry[L]]  # a lock object's open leases
innermost: ContextVar[Block[Any] | None] = ContextVar("redislock_block", default=None)


class Block(Entry[L]):
    """An open `with` block."""

    __slots__ = ("frame", "outer", "registry", "token")

    def __init__(self, registry: Registry[L], lease: L, task: Task, frame: FrameType | None) -> None:
        self.lease, self.task, self.thread = lease, task, get_ident()
        self.frame = frame  # that of the `with` statement
        self.registry: Registry[L] | None = registry  # None once the block has been left
        outer = innermost.get()
        while outer and outer.registry is None:
            outer = outer.outer
        self.outer: Block[Any] | None = outer
        self.token: Token[Block[Any] | None] | None = innermost.set(self)
        registry[lease] = self

    def pop(self) -> bool:
        """Makes its outer block the innermost. A child task has only a copy of our context, and fails."""
        try:
            if self.token:
                innermost.reset(self.token)
        except (ValueError, RuntimeError):  # the second, if a signal came just after the token was used
            return False
        return self.token is not None

    def encloses_caller(self, task: Task) -> bool:
        top = innermost.get()
        if self.registry is None or not self.is_callers(task) or not self.pop():
            return False
        self.token = innermost.set(top)
        return True


def forget(registry: Registry[L], lease: L) -> None:
    entry = registry.pop(lease, None)
    if type(entry) is Block:
        entry.registry = entry.token = entry.frame = None


def current_lease() -> Any:
    """The lease of the innermost open `with` block or decorated call, or None."""
    block = innermost.get()
    while block and (block.registry is None or block.lease._state.ended):
        block = block.outer
    return block and block.lease


def reenter(session: Session, lease: LeaseState, task: Task, may_fail: bool) -> tuple[LockKeys, ...]:
    """Shares the claims of enclosing blocks with a new lease. Returns the names left to acquire.

    With `may_fail` the caller takes "busy" for an answer, so it cannot deadlock.
    """
    wanted, options = {keys.key: keys for keys in lease.keys}, lease.options
    block: Block[Leased] | None = innermost.get()
    while block:
        outer, its_session = block.lease._state, block.lease._session
        shared = [claim for claim in outer.claims if claim.keys.key in wanted]
        comparable = shared and not outer.ended and its_session.scope == session.scope
        for claim in shared if comparable and not its_session.closed and block.encloses_caller(task) else ():
            if not options.reentrant:
                problem = "is already held by an enclosing block; pass reentrant=True to re-enter it"
            elif claim.mode not in (EXCLUSIVE, options.mode):
                problem = "is shared by an enclosing block, and cannot be upgraded; leave that block first"
            elif its_session is not session:
                problem = "is held by an enclosing block through another client; use one client for both"
            else:
                require_held(outer)
                del wanted[lease.add(claim).keys.key]
                continue
            if not may_fail:
                raise Deadlock(f"lock {claim.keys.name!r} {problem}")
        block = block.outer
    return tuple(wanted.values())


def leaving(registry: Registry[L], keys: tuple[LockKeys, ...], task: Task) -> L:
    """The lease of the block that an exit belongs to."""
    block: Block[L] | None = innermost.get()
    if (
        block
        and block.registry is registry
        and block.thread == get_ident()
        and block.task is task
        and block.pop()
    ):
        return block.lease
    while block:
        if block.registry is registry and block.encloses_caller(task):
            return block.lease
        block = block.outer
    # Frameworks may enter a block in one thread and context, and leave it in another.
    # If it is a generator's `with` statement, the frame is still the same.
    blocks: list[Block[L]] = [entry for entry in list(registry.values()) if isinstance(entry, Block)]
    by_frame = {block.frame: block for block in blocks}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame in by_frame:
            return by_frame[frame].lease
    if len(blocks) != 1:
        raise LockError(
            f"cannot tell which of {len(blocks)} open blocks on {describe(keys)} is being left, because it "
            "was entered in another thread or task; make a new lock object for each use"
        )
    return blocks[0].lease


def last_entered(registry: Registry[L]) -> L:
    """For an exit that a signal interrupted inside `leaving`, perhaps after its token was used."""
    return [each.lease for each in list(registry.values()) if each.is_callers(None)][-1]


def callers_lease(registry: Registry[L], keys: tuple[LockKeys, ...], task: Task) -> L:
    """The lease that `Lock.release()` means."""
    entries = [entry for entry in list(registry.values()) if not entry.lease._state.ended]
    own = [entry for entry in entries if entry.is_callers(task)]
    # asyncio.wait_for(lock.acquire()) runs in a task of its own, which has ended by now.
    if not own and len(entries) == 1 and entries[0].task and entries[0].task.done():
        own = entries
    if not own:
        raise LockError(
            f"this thread or task has no lease on {describe(keys)} from this object; "
            "to release another's, call release() on its lease"
        )
    return own[-1].lease
