"""Taking a lease's locks: one, or several in order. If this fails, the caller abandons the lease."""

import logging

from ..errors import LockError, LockTimeout, LockUnavailable
from ..runtime import Steps, log, now
from ..transport import REPLY_TIMEOUT
from . import protocol, records, scripts
from .keys import LockKeys
from .options import Options
from .protocol import Busy, Granted, Incompatible
from .session import Session
from .state import HELD, Claim, LeaseState


def acquire(session: Session, lease: LeaseState, wanted: tuple[LockKeys, ...], timeout: float) -> Steps[None]:
    """Gives the lease a claim on each wanted name. It has re-entered the rest."""
    deadline, reentered, may_overtake = now() + timeout, len(lease.claims), bool(session.cleanup.unconfirmed)
    try:
        while True:
            if len(wanted) == 1 and not reentered:
                keys = wanted[0]
                refusal = yield from session.servers.take(lease, keys, deadline)
            else:
                keys, refusal = yield from _take_all(session, lease, wanted, deadline)
            if not (refusal and may_overtake):
                break
            may_overtake = False  # what it met may be a hold that this client has already released
            yield from session.cleanup.await_confirmations()
            yield from give_up(session, lease, reentered)
        if (lease.options.min_hold or lease.options.takeover) and not refusal:
            yield from store_terms(session, lease, deadline)
    except LockUnavailable:
        session.counts.unavailable += 1
        raise
    if type(refusal) is Incompatible:
        raise _incompatible(keys, lease.options, refusal)
    if isinstance(refusal, Busy):
        session.counts.timed_out += 1
        raise LockTimeout(
            f"lock {keys.name!r} is {records.describe(refusal.holder)}; gave up after {timeout:g} s. "
            "Wait longer, or see `redislock inspect`",
            name=keys.name,
            holders=refusal.holders(),
        )
    grant(session, lease)


def store_terms(session: Session, lease: LeaseState, deadline: float) -> Steps[None]:
    """Tells Redis what is to happen if the holder dies. A grant must not: its caller may never use it."""
    if lease.options.min_hold and (claims := lease.start_min_hold(now())):
        yield from _prolong(session, lease, claims, deadline)
    yield from session.takeovers.await_attendance(lease.claims, again=lease.options.min_hold > 0)
    session.require_open()
    if lease.is_lost(now()):
        raise lease.error()


def _prolong(session: Session, lease: LeaseState, claims: list[Claim], deadline: float) -> Steps[None]:
    until = now() + min(lease.options.ttl, max(deadline - now(), REPLY_TIMEOUT))
    if failure := (yield from session.watchdog.prolong(claims, None, until)):
        raise session.servers.unavailable(f"acquire lock {claims[0].keys.name!r}", failure)


def grant(session: Session, lease: LeaseState) -> None:
    moment = now()
    for claim in lease.grant(moment):
        session.watchdog.watch(claim, moment)
    session.counts.acquired += 1
    if log.isEnabledFor(logging.DEBUG):
        log.debug("acquired %s", lease)


def _incompatible(keys: LockKeys, options: Options, reply: Incompatible) -> LockError:
    if records.is_newer(reply.holder):
        return records.newer_format(keys.name)
    return LockError(
        f"lock {keys.name!r} is in use as {records.describe_mode(reply.holder.split()[1])}, not as "
        f"{records.describe_mode(options.mode)}; every caller must name the same limit"
    )


def _take_all(
    session: Session, lease: LeaseState, wanted: tuple[LockKeys, ...], deadline: float
) -> Steps[tuple[LockKeys, Busy | Incompatible | None]]:
    """Never waits for a name while holding a later one, so two callers cannot wait for each other."""
    reentered, began, ttl = len(lease.claims), now(), lease.options.ttl
    taken, window = 0, len(wanted)
    while True:
        if taken < len(wanted) and window > 1:
            batch = wanted[taken : taken + window]
            got = yield from _try_together(session, lease, batch, deadline)
            taken, window = taken + got, window * 2 if got == len(batch) else 1
            continue
        if taken < len(wanted):
            if refusal := (yield from session.servers.take(lease, wanted[taken], deadline)):
                return wanted[taken], refusal
            taken, window = taken + 1, 2
            continue

        claims = lease.claims[reentered:]
        if claims and now() - began > min(0.05, ttl / 10):
            yield from _prolong(session, lease, claims, deadline)
        session.require_open()
        if not lease.is_lost(now()):
            return lease.keys[0], None
        if any(claim.state != HELD for claim in lease.claims[:reentered]):
            raise lease.error()
        lost = next(claim.keys for claim in claims if claim.state != HELD)
        yield from give_up(session, lease, reentered)
        if now() >= deadline:
            return lost, Busy(False, b"", 0)
        taken, window, began = 0, len(wanted), now()


def _try_together(
    session: Session, lease: LeaseState, batch: tuple[LockKeys, ...], deadline: float
) -> Steps[int]:
    """Tries all in one round trip, and keeps those before the first busy one. Returns how many."""
    options, transport = lease.options, session.servers.only("lock_all()")
    claims = [session.new_claim(keys, options, lease.add, lease.where) for keys in batch]
    requests = [protocol.acquire(claim.keys, claim.owner, options) for claim in claims]
    replies = yield from transport.request_many(requests, min(deadline, now() + options.ttl), deadline)
    session.require_open()
    kept = 0
    for index, (claim, reply) in enumerate(zip(claims, replies, strict=True)):
        if isinstance(reply, Granted):
            kept += index == kept and session.accept(claim, reply)
        elif isinstance(reply, Busy):
            claim.settle(not reply.resent)
        elif isinstance(reply, Incompatible):
            raise _incompatible(claim.keys, options, reply)
        else:
            raise transport.unavailable(f"acquire lock {claim.keys.name!r}", reply, scripts.ACQUIRE)
    for shard in filter(None, {transport.shard(keys.slot) for keys in batch}):
        shard.listen()
    if kept < len(claims):
        yield from give_up(session, lease, len(lease.claims) - len(claims) + kept)
    return kept


def give_up(session: Session, lease: LeaseState, keep: int) -> Steps[None]:
    """Gives back all but a lease's first claims, for an attempt that goes on."""
    yield from session.cleanup.roll_back(lease.shed(keep))
    lease.forget(keep)
