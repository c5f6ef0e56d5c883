"""Ending a lease. It stops saying `held` before Redis is told."""

from __future__ import annotations  # or each call would evaluate those of its inner functions

import logging
from functools import partial

from ..runtime import Steps, log, now
from ..transport import Failure
from . import scripts
from .holding import grace_of
from .protocol import RELEASED, Released
from .session import Session
from .state import GONE, Claim, LeaseState


def release(session: Session, lease: LeaseState) -> Steps[None]:
    """Raises LockLost if the lease did not last until now. If it raises, the caller abandons the lease."""
    if lease.ended:
        return None
    moment = now()
    if lease.is_lost(moment):
        raise lease.error()
    claims, cleanup = lease.end(), session.cleanup
    session.counts.released += 1
    if log.isEnabledFor(logging.DEBUG):
        log.debug("releasing %s", lease)
    confirms = lease.options.confirm_release
    if claims and not (session.config.confirm_release if confirms is None else confirms):
        return _post(session, lease, claims, moment)
    if len(claims) == 1:  # the usual case, without the lists and layers of the other
        try:
            cleanup.leaving.add(claims[0].owner)
            reply = yield from session.servers.release_one(claims[0].release(moment), 0)
        finally:
            cleanup.leaving.discard(claims[0].owner)
        if type(reply) is Released:
            cleanup.released(claims[0], reply)
        if reply is not RELEASED:
            yield from _conclude(session, lease, claims, [reply])
    elif claims:
        yield from _conclude(session, lease, claims, (yield from cleanup.release(claims, 0)))
    lease.finish()
    if lease.loss:
        raise lease.error()
    return None


def _post(session: Session, lease: LeaseState, claims: list[Claim], moment: float) -> None:
    """`confirm_release=False`. Any reply but the usual is seen to in the background."""
    cleanup, transport = session.cleanup, session.servers.transports[0]

    def heard(claim: Claim, reply: Released | Failure) -> None:
        if reply is RELEASED:
            claim.settle()
            conclude(claim)
        else:
            session.runtime.spawn(follow_up(claim, reply))

    def follow_up(claim: Claim, reply: Released | Failure) -> Steps[None]:
        try:
            if isinstance(reply, Failure):
                reply = yield from transport.request(claim.release(now()), 0, resent=reply.may_have_run)
            if isinstance(reply, Released):
                cleanup.leaving.discard(claim.owner)
                cleanup.released(claim, reply)
            yield from _conclude(session, lease, [claim], [reply])
        finally:
            conclude(claim)

    def conclude(claim: Claim) -> None:
        cleanup.leaving.discard(claim.owner)
        cleanup.unconfirmed.discard(claim)
        if len(claims) == 1 or cleanup.unconfirmed.isdisjoint(claims):
            lease.finish()

    cleanup.unconfirmed.update(claims)
    sources = set()
    for claim in claims:
        cleanup.leaving.add(claim.owner)
        sources.add(transport.post(claim.release(moment), partial(heard, claim)))
    for source in sources:
        if source:  # this client's own waiters are handed the lock in the reply, so then it must be read now
            source.flush() if session.claims else source.post()


def _conclude(
    session: Session, lease: LeaseState, claims: list[Claim], replies: list[Released | Failure]
) -> Steps[None]:
    error = None
    for claim, reply in zip(claims, replies, strict=True):
        if isinstance(reply, Failure):
            error = session.servers.unavailable(f"release lock {claim.keys.name!r}", reply, scripts.RELEASE)
        # A "not yours" after the deadline proves nothing. Nor does one in a restart's grace.
        elif (
            reply.was_held is False
            and now() < claim.deadline
            and not (yield from grace_of(session, claim.keys))
        ):
            lease.lose(claim, GONE)
    if error:
        log.warning("%s. The lock will be released when Redis is back, or expire", error)
        session.cleanup.undo([claim for claim in claims if not claim.settled])


def abandon(session: Session, lease: LeaseState, unused: bool) -> Steps[None]:
    """Cleans up after a lease in any state, waiting only briefly. `unused`: its caller never had it."""
    claims = lease.end()
    lease.finish()
    for claim in claims if unused else ():
        claim.waive_min_hold()
    if not session.runtime.stopped:
        yield session.cleanup.undo(claims)
