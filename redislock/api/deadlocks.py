"""Waits that the caller's own thread would keep from ever ending, and re-entry, which avoids one of them."""

import threading
import weakref

from ..errors import Deadlock
from ..locks.holding import require_held
from ..locks.keys import LockKeys
from ..locks.options import EXCLUSIVE, READER
from ..locks.session import Session
from ..locks.state import HELD, Claim, LeaseState
from ..runtime import now
from .blocks import Block, Leased, innermost

sessions: weakref.WeakSet[Session] = weakref.WeakSet()  # one may outlive its client, to renew its leases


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
