"""Nesting: which `with` blocks enclose the running code, and which lease a caller means to release."""

from __future__ import annotations

import asyncio
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar, Token
from types import FrameType
from typing import Any, Generic, Protocol, TypeVar

from ..errors import LockError, LockLost
from ..locks.keys import LockKeys
from ..locks.session import Session
from ..locks.state import LeaseState, describe
from ..runtime import from_signal_handler

MOST_LOST = 1000  # the lost leases that a lock object remembers


class Leased(Protocol):
    _state: LeaseState
    _session: Session


L = TypeVar("L", bound=Leased)


def running_task() -> object:
    """Of asyncio or trio; None outside both."""
    if loop := asyncio._get_running_loop():
        return asyncio.current_task(loop)
    trio = sys.modules.get("trio.lowlevel")
    return trio.current_task() if trio and trio.in_trio_task() else None


class Registry(dict["Entry[L]", None], Generic[L]):
    """A lock object's open leases, in the order in which they were taken."""

    lost: deque[Entry[L]] | None = None


class Entry(Generic[L]):
    """Who took a lease from a lock object. `task` is None for sync code, even in a task."""

    __slots__ = ("lease", "loss", "registry", "task", "thread")
    loss: tuple[LockLost, Callable[[], L | None]]

    def __init__(self, registry: Registry[L], lease: L, task: object) -> None:
        self.registry, self.task, self.thread = registry, task, threading.get_ident()
        self.lease: L | None = lease  # None once it has been released, or lost outside a block

    def is_callers(self, task: object) -> bool:
        return self.thread == threading.get_ident() and (
            task is None or self.task is None or task is self.task
        )

    def close(self) -> None:
        self.registry.pop(self, None)
        self.lease = None

    def bury(self) -> None:
        """Lets go of a lost lease, which may never be released. A `release()` that means it still raises."""
        if self.lease:
            self.loss, self.lease = (self.lease._state.error(), weakref.ref(self.lease)), None
            lost = self.registry.lost = self.registry.lost or deque()
            lost.append(self)
            if len(lost) > MOST_LOST:
                lost.popleft().close()


innermost: ContextVar[Block[Any] | None] = ContextVar("redislock_block", default=None)


class Block(Entry[L]):
    """An open `with` block. `frame` is that of its statement, and `host` the task that it runs in, if any."""

    __slots__ = ("frame", "host", "outer", "token")

    def __init__(self, registry: Registry[L], lease: L, task: object, host: object, frame: FrameType) -> None:
        self.registry, self.lease, self.task, self.thread = registry, lease, task, threading.get_ident()
        self.host = host
        self.token: Token[Block[Any] | None] | None = None
        self.frame: FrameType | None = frame
        outer = innermost.get()
        while outer and (outer.lease is None or outer.lease._state.ended):
            outer = outer.outer
        self.outer: Block[Any] | None = outer
        self.token = innermost.set(self)

    def close(self) -> None:
        self.registry.pop(self, None)
        self.lease = self.token = self.frame = self.task = self.host = None

    def bury(self) -> None:
        """Its exit will release it."""

    def pop(self) -> bool:
        """Makes its outer block the innermost. A child task has only a copy of our context, and fails."""
        try:
            if self.token:
                innermost.reset(self.token)
        except (ValueError, RuntimeError) as error:  # the second, if a signal came just after it was used
            if from_signal_handler(error):
                raise
            return False
        return self.token is not None

    def encloses_caller(self, task: object) -> bool:
        top = innermost.get()
        if not self.is_callers(task) or not self.pop():
            return False
        self.token = innermost.set(top)
        return True


def leaving(registry: Registry[L], keys: tuple[LockKeys, ...], task: object) -> L:
    """The lease of the block that an exit belongs to."""
    block: Block[L] | None = innermost.get()
    top: object = block
    while block:
        lease = block.lease
        is_callers = (
            block.registry is registry and block.task is task and block.thread == threading.get_ident()
        )
        is_open = lease and is_callers and not lease._state.is_orphan
        if lease and is_open and (block.pop() if block is top else block.encloses_caller(task)):
            return lease
        block = block.outer
    # Frameworks may enter a block in one thread and context, and leave it in another.
    # If it is a generator's `with` statement, the frame is still the same.
    blocks = [each for each in list(registry) if isinstance(each, Block)]
    leases: list[tuple[FrameType | None, L]] = [(each.frame, each.lease) for each in blocks if each.lease]
    by_frame = {frame: lease for frame, lease in leases if lease._state.statement}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame in by_frame:
            return by_frame[frame]
    if len(leases) != 1:
        raise LockError(
            f"cannot tell which of {len(leases)} open blocks on {describe(keys)} is being left, because it "
            "was entered in another thread or task; make a new lock object for each use"
        )
    return leases[0][1]


def callers_entry(registry: Registry[L], task: object) -> Entry[L] | None:
    entries = [entry for entry in list(registry) if not (entry.lease and entry.lease._state.ended)]
    own = [entry for entry in entries if entry.is_callers(task)]
    # asyncio.wait_for(lock.acquire()) runs in a task of its own, which has ended by now.
    entries = [entry for entry in entries if entry.lease] or entries
    if not own and len(entries) == 1 and isinstance(ended := entries[0].task, asyncio.Task) and ended.done():
        own = entries
    return own[-1] if own else None


def callers_lease(registry: Registry[L], keys: tuple[LockKeys, ...], task: object) -> L:
    """The lease that `Lock.release()` means."""
    entry = callers_entry(registry, task)
    if not entry:
        problem = (
            f"this thread or task has no lease on {describe(keys)} from this object; "
            "to release another's, call release() on its lease"
        )
        forgot_some = len(registry.lost or ()) == MOST_LOST
        raise LockLost(problem, name=keys[0].name) if forgot_some else LockError(problem)
    if lease := entry.lease or entry.loss[1]():
        return lease
    entry.close()
    raise entry.loss[0]
