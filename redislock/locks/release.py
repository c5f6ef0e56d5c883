"""Ending a lease. It stops saying `held` before Redis is told."""

import logging

from ..errors import LockLost
from ..runtime.clock import now
from ..runtime.scheduler import log
from ..runtime.steps import Steps
from ..transport.failures import Failure
from . import scripts
from .protocol import RELEASED
from .session import Session
from .state import GONE, LeaseState


def release(session: Session, lease: LeaseState) -> Steps[None]:
    """Raises LockLost if the lease did not last until now. If it raises, the caller abandons the lease."""
    if lease.ended:
        return
    if lease.is_lost(now()):
        raise LockLost(lease.loss)
    claims = lease.end()
    session.counts.released += 1
    if log.isEnabledFor(logging.DEBUG):
        log.debug("releasing %s", lease)
    replies = yield from session.cleanup.release(claims, 0)
    if replies != [RELEASED]:
        failure = None
        for claim, reply in zip(claims, replies, strict=True):
            if isinstance(reply, Failure):
                failure = session.servers.unavailable(
                    f"release lock {claim.keys.name!r}", reply, scripts.RELEASE
                )
            elif reply.was_held is False and now() < claim.deadline:  # a later "not yours" proves nothing
                lease.lose(claim, GONE)
        if failure:
            log.warning("%s. The lock will be released when Redis is back, or expire", failure)
            session.cleanup.undo([claim for claim in claims if not claim.settled])
    lease.finish()
    if lease.loss:
        raise LockLost(lease.loss)


def abandon(session: Session, lease: LeaseState, unused: bool) -> Steps[None]:
    """Cleans up after a lease in any state, waiting only briefly. `unused`: its caller never had it."""
    claims = lease.end()
    lease.finish()
    for claim in claims if unused else ():
        claim.waive_min_hold()
    if not session.runtime.stopped:
        yield session.cleanup.undo(claims)
