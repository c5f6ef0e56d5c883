"""What the caller holds. That settles re-entry, and waits which its own thread would keep from ending."""

import threading
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from ..errors import Deadlock
from ..locks.deadlock import Held
from ..locks.holding import require_held
from ..locks.keys import LockKeys
from ..locks.options import EXCLUSIVE, READER
from ..locks.session import Session
from ..locks.state import HELD, Claim, LeaseState
from ..runtime import now
from .blocks import Block, Leased, innermost, running_task

sessions: weakref.WeakSet[Session] = weakref.WeakSet()  # one may outlive its client, to renew its leases
MOST_NOTED = 32


class _Noted(NamedTuple):
    """Claims that no block stands for. It keeps nothing alive: a context can outlive them by far."""

    owners: list[bytes]
    caller: tuple[int, int]  # its thread and task
    encloses: bool


_noted: ContextVar[tuple[_Noted, ...]] = ContextVar("redislock_holds", default=())


def note_holds(claims: Sequence[Claim], encloses: bool) -> None:
    """For a bare `acquire()`, which anyone may release; or a cache's loader, which `encloses` its caller."""
    earlier = _noted.get()
    if len(earlier) == MOST_NOTED:
        live = [each for each in earlier if any(each.owners[0] in s.claims for s in list(sessions))]
        earlier = tuple(live[-MOST_NOTED // 2 :])
    caller = threading.get_ident(), id(running_task())
    _noted.set((*earlier, _Noted([claim.owner for claim in claims], caller, encloses)))


def held_by_caller(session: Session) -> Held:
    """On the same servers. Not what a task's parent holds, which may never wait for that task."""
    held: Held = {}
    block, noted = innermost.get(), _noted.get()
    if not block and not noted:
        return held
    task = running_task()
    for each in [each for each in list(sessions) if each.scope == session.scope] if noted else ():
        for owners, caller, encloses in noted:
            if caller == (threading.get_ident(), id(task)):
                held |= dict.fromkeys(filter(None, map(each.claims.get, owners)), encloses)
    while block:
        lease = block.lease
        is_open = lease and not lease._state.is_left and lease._session.scope == session.scope
        if lease and is_open and block.encloses_caller(task):
            held |= dict.fromkeys(lease._state.claims, True)
        block = block.outer
    return {claim: is_sure for claim, is_sure in held.items() if claim.state == HELD}


def reenter(session: Session, lease: LeaseState, task: object, may_fail: bool) -> tuple[LockKeys, ...]:
    """Shares the claims of enclosing blocks with a new lease. Returns the names left to acquire.

    With `may_fail` the caller takes "busy" for an answer, so it cannot deadlock.
    """
    session.reap()
    wanted, options = {keys.key: keys for keys in lease.keys}, lease.options
    block: Block[Leased] | None = innermost.get()
    while block:
        for claim, outer in _enclosing_claims(block, session, wanted, task):
            if not options.reentrant:
                problem = "is already held by an enclosing block; pass reentrant=True to re-enter it"
            elif claim.mode not in (EXCLUSIVE, options.mode):
                problem = "is shared by an enclosing block, and cannot be upgraded; leave that block first"
            elif outer._session is not session:
                problem = "is held by an enclosing block through another client; use one client for both"
            elif options.max_hold < claim.options.max_hold:
                raise ValueError(
                    f"lock {claim.keys.name!r} is being re-entered, so max_hold would end the enclosing "
                    "block's lease too; give max_hold to that block"
                )
            else:
                require_held(outer._state)
                lease.reenter(claim, now())
                del wanted[claim.keys.key]
                continue
            if not may_fail:
                raise Deadlock(f"lock {claim.keys.name!r} {problem}")
        block = block.outer
    return tuple(wanted.values())


def _enclosing_claims(
    block: Block[Leased], session: Session, wanted: dict[bytes, LockKeys], task: object
) -> list[tuple[Claim, Leased]]:
    outer = block.lease
    if not outer or outer._state.is_left or outer._session.closed or outer._session.scope != session.scope:
        return []
    shared = [(claim, outer) for claim in outer._state.claims if claim.keys.key in wanted]
    return shared if shared and block.encloses_caller(task) else []


def refuse_to_block_loop(session: Session, keys: LockKeys, mode: bytes, task: object) -> None:
    """A sync wait in a task stops the event loop, so the blocks of its other tasks could never end."""

    def is_suspended(lease: LeaseState) -> bool:
        blocks = [getattr(lease.observer, name, None) for name in ("_entry", "_own_block")]
        here = [
            each.host for each in blocks if isinstance(each, Block) and each.thread == threading.get_ident()
        ]
        return any(host not in (None, task) for host in here)

    claims = [
        claim
        for each in list(sessions)
        if each.scope == session.scope
        for claim in list(each.claims.values())
    ]
    stuck = [
        c for c in claims if c.keys.key == keys.key and c.state == HELD and any(map(is_suspended, c.leases))
    ]
    if stuck and (EXCLUSIVE in (mode, stuck[0].mode) or (mode != READER and len(stuck) >= int(mode))):
        raise Deadlock(
            f"lock {keys.name!r} is held by another task of this event loop, which a plain `with` or "
            "acquire() would stop for ever; use `async with`"
        )
