"""Giving locks back: a release, or the undoing of an attempt that nobody waits for any more."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from ..errors import LockLost
from .calls import PING, Call, Failure, evalsha
from .clock import now
from .holds import Hold
from .keys import Place
from .runtime import Bell, Steps, log, sleep
from .scripts import RELEASE
from .watchdog import GONE

if TYPE_CHECKING:
    from .engine import Engine
    from .lease import BaseLease

GRACE = 0.25  # how long a caller that is leaving waits for its undo, which then goes on without it


def release(engine: Engine, lease: BaseLease) -> Steps[None]:
    """Raises LockLost if the lease did not last until now."""
    if lease._ended:
        return
    if lease.lost:
        yield from abandon(engine, lease)
        raise LockLost(lease._loss)
    holds = let_go(engine, lease)
    engine.counts.released += 1
    if log.isEnabledFor(logging.DEBUG):
        log.debug("releasing %r", lease)
    engine.chores += 1
    try:
        if len(holds) == 1:
            hold = holds[0]
            call = Call(hold.release(), hold.place.slot, RELEASE, hold.options.patience)
            if hold.waited:
                # Redis writes first to the client that it added a reply for last. With this reply
                # before the push, the next holder hears before we do, which is what keeps the lock busy.
                call.payload, call.skip = PING + call.payload, 1
            reply = yield from engine.router.request(call, 0)
            if reply == 1:
                hold.settled = True
                return
            replies, resent = [reply], call.resent
        else:
            replies, resent = yield from _send(engine, holds, 0)
        missing = _conclude(engine, holds, replies, resent)
    finally:
        engine.chores -= 1
    if missing:
        lease._lose(missing, GONE)
        raise LockLost(lease._loss)


def let_go(engine: Engine, lease: BaseLease) -> list[Hold]:
    """Ends a lease here. Returns the holds that Redis must be told about. It may be called again."""
    lease._ended = True
    if lease._registry is not None:
        lease._registry.pop(lease, None)
    holds = []
    for hold in lease._holds:
        if lease in hold.leases:
            hold.leases.remove(lease)
        if not hold.leases:
            engine.retire(hold)
            if not hold.settled:
                holds.append(hold)
    return holds


def roll_back(engine: Engine, holds: list[Hold]) -> Steps[None]:
    """Gives back the holds of an attempt that goes on without them."""
    replies, _ = yield from _send(engine, holds, 0)
    if failed := [hold for hold, reply in zip(holds, replies, strict=True) if type(reply) is Failure]:
        engine.runtime.spawn(undo(engine, failed))
    for reply in replies:
        _deliver(engine, reply)


def _conclude(engine: Engine, holds: list[Hold], replies: list[Any], resent: bool) -> Hold | None:
    """Returns a hold that was gone before its time, if any. What failed carries on in the background."""
    missing, failure = None, None
    for hold, reply in zip(holds, replies, strict=True):
        if type(reply) is Failure:
            failure = reply
        # If an earlier copy may have run, or the reply is late, "not yours" proves nothing.
        elif not _settle(engine, hold, reply) and not resent and now() < hold.deadline:
            missing = hold
    if failure:
        left = [hold for hold in holds if not hold.settled]
        error = engine.router.unavailable(f"release lock {left[0].place.name!r}", failure, RELEASE)
        log.warning("%s. The lock will be released when Redis is back, or expire", error)
        engine.runtime.spawn(undo(engine, left))
    return missing


def abandon(engine: Engine, lease: BaseLease, cancelled: bool = False) -> Steps[None]:
    """Cleans up after a lease in any state, waiting only briefly. `cancelled`: its caller never had it."""
    holds = let_go(engine, lease)
    if not holds or engine.runtime.stopped:
        return
    if cancelled:
        for hold in holds:
            hold.rests_until = 0.0
    if any(topology.has_connected for topology in engine.router.topologies):
        done = Bell()
        engine.runtime.spawn(undo(engine, holds, done))
        yield done.until(now() + GRACE)


def undo(engine: Engine, holds: list[Hold], done: Bell | None = None) -> Steps[None]:
    """Keeps trying to give holds back until they would have expired anyway."""
    engine.chores += 1
    try:
        yield from engine.router.drain([hold.place.slot for hold in holds])
        until = max(now() + holds[0].options.ttl, *(hold.deadline for hold in holds))
        replies, _ = yield from _send(engine, holds, until)
        for hold, reply in zip(holds, replies, strict=True):
            if not isinstance(reply, Failure):
                _settle(engine, hold, reply)
    finally:
        engine.chores -= 1
        if done:
            done.ring()


def return_unwanted(engine: Engine, place: Place, owner: bytes) -> Steps[None]:
    call = Call(evalsha(RELEASE, place, owner, 0), place.slot, RELEASE)
    _deliver(engine, (yield from engine.router.request(call, 0)))


def await_chores(engine: Engine) -> Steps[None]:
    deadline = now() + GRACE
    while engine.chores and not engine.runtime.stopped and now() < deadline:
        yield sleep(0.001)


def _send(engine: Engine, holds: list[Hold], until: float) -> Steps[tuple[list[Any], bool]]:
    commands = [(hold.place.slot, hold.release()) for hold in holds]
    return engine.router.request_all(RELEASE, commands, until, holds[0].options.patience if holds else 0)


def _settle(engine: Engine, hold: Hold, reply: Any) -> bool:
    """Whether Redis still had the hold."""
    hold.settled = True
    if type(reply) is int:
        return reply == 1
    _deliver(engine, reply)
    return bool(reply[0])


def _deliver(engine: Engine, reply: Any) -> None:
    if isinstance(reply, list):
        for message in reply[1:]:
            engine.pushed(b"", message)
