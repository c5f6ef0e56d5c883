"""Taking locks: one name through its queue, or several in order."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING, Any

from ..errors import LockError, LockTimeout, LockUnavailable
from . import blocks, records, release
from .calls import SILENT, Call, Failure
from .clock import now
from .holds import HELD, Hold
from .keys import Place
from .listener import POLL
from .options import PATIENCE
from .runtime import Steps, backoff, log
from .scripts import ACQUIRE

if TYPE_CHECKING:
    from .engine import Engine
    from .lease import BaseLease

Refusal = list[Any]  # any reply of lua/v1/acquire.lua but a fence
TOO_SLOW = Failure(SILENT, "its replies take most of the ttl; use a longer one")
LONGEST_POLL = 0.25


def acquire(engine: Engine, lease: BaseLease, timeout: float, task: Any, may_fail: bool) -> Steps[None]:
    """Gives the lease a hold on each of its places. If this fails, the caller abandons the lease."""
    deadline = now() + timeout
    places = blocks.reenter(lease, task, may_fail) if blocks.innermost.get() else lease._places
    try:
        if len(places) == 1 and not lease._holds:
            place = places[0]
            refusal = yield from engine.take(lease, place, deadline)
        else:
            place, refusal = yield from _take_all(engine, lease, places, deadline)
    except LockUnavailable:
        engine.counts.unavailable += 1
        raise
    if refusal:
        holder = busy_holder(place, lease._options.mode, refusal)
        engine.counts.timed_out += 1
        raise LockTimeout(
            f"lock {place.name!r} is {records.describe(holder)}; gave up after {timeout:g} s. "
            "Wait longer, or see `redislock inspect`"
        )
    grant(engine, lease)


def grant(engine: Engine, lease: BaseLease) -> None:
    """Starts the lease's own time limits, on the holds that it took itself."""
    options = lease._options
    moment = lease._granted_at = now()
    engine.counts.acquired += 1
    if log.isEnabledFor(logging.DEBUG):
        log.debug("acquired %r", lease)
    if options.min_hold or not options.renew or options.max_hold < math.inf:
        for hold in lease._holds:
            if hold.leases[0] is lease:
                hold.renews, hold.rests_until = options.renew, moment + options.min_hold
                hold.ends = moment + options.max_hold
                hold.deadline = min(hold.deadline, hold.ends)
                engine.watchdog.watch(hold)


def take(engine: Engine, hold: Hold, deadline: float) -> Steps[Refusal | None]:
    """Waits in line for one name. Returns None once it is held, else the reply that ended the wait."""
    place = hold.place
    options, router = hold.options, engine.router
    started = asked_at = now()
    beat = late = polls = 0
    warned = False
    while True:
        node = router.topology.node_for(place.slot)
        address = node.listener.address if node else POLL
        waiting = asked_at < deadline
        beat += 1
        heartbeat = b"%d %b" % (beat, address) if waiting else b""
        call = Call(hold.acquisition(heartbeat), place.slot, hold.script, options.patience, True)
        gives_up_at = asked_at + options.outage
        reply = yield from router.request(call, deadline if deadline < gives_up_at else gives_up_at)
        if address is POLL and type(reply) is not Failure:
            call.node.listener.wake()
        if type(reply) is int and engine.accept(hold, reply, call.sent_at):
            return None

        engine.require_open()
        if type(reply) is int and late < 2:
            late, asked_at = late + 1, now()
            continue
        if type(reply) is not list:
            failure = reply if isinstance(reply, Failure) else TOO_SLOW
            raise router.unavailable(f"acquire lock {place.name!r}", failure, hold.script)
        if not waiting or reply[0] != b"busy":
            # The script has taken us out of the queue, unless it refused before it got that far.
            hold.settled = not call.resent and (beat == 1 or reply[0] not in (b"limit", b"newer"))
            refusal: Refusal = reply
            return refusal
        holder = reply[1]
        if not hold.waited:
            hold.waited = True
            engine.counts.waited += 1
        if not warned and asked_at - started > options.ttl:
            warned = True
            log.warning("still waiting for lock %r, which is %s", place.name, records.describe(holder))

        late, polls = 0, polls + 1
        look_in = (reply[2] + 1) / 1000
        if address is POLL or call.node is not node or not records.is_ours(holder):
            # No push will come: we have no subscription yet, or the holder is another library.
            look_in = min(look_in, backoff(polls, LONGEST_POLL))
        source = call.node.listener.expect(alone=len(engine.holds) == 1 and not engine.followers)
        yield hold.bell.until(min(now() + look_in, asked_at + options.ttl / 3, deadline), source)

        # A pushed grant lasts from the heartbeat that it echoes. Any other push only says: ask again.
        push, hold.push = hold.push, None
        needs_confirming = call.node.replicas.demanding or not options.renew or not hold.trusts_pushes
        if push and push[1] == beat and not needs_confirming and engine.accept(hold, push[0], asked_at):
            return None
        engine.require_open()
        asked_at = now()


def busy_holder(place: Place, mode: bytes, refusal: Refusal) -> bytes:
    """The holder's record. Raises if waiting cannot help."""
    holder: bytes = refusal[1]
    if refusal[0] == b"newer":
        raise records.newer_format(place.name)
    if refusal[0] == b"limit":
        raise LockError(
            f"lock {place.name!r} is in use as {records.describe_mode(holder.split()[1])}, not as "
            f"{records.describe_mode(mode)}; every caller must name the same limit"
        )
    return holder


def _take_all(
    engine: Engine, lease: BaseLease, places: tuple[Place, ...], deadline: float
) -> Steps[tuple[Place, Refusal | None]]:
    """Never waits for a name while holding a later one, so two callers cannot wait for each other."""
    reentered, began = len(lease._holds), now()
    taken, window = 0, len(places)
    while True:
        if taken < len(places) and window > 1:
            wanted = places[taken : taken + window]
            got = yield from _try_together(engine, lease, wanted, deadline)
            taken, window = taken + got, window * 2 if got == len(wanted) else 1
            continue
        if taken < len(places):
            if refusal := (yield from engine.take(lease, places[taken], deadline)):
                return places[taken], refusal
            taken, window = taken + 1, 2
            continue

        holds = lease._holds[reentered:]
        if holds and now() - began > min(0.05, lease._options.ttl / 10):
            until = now() + min(lease._options.ttl, max(deadline - now(), PATIENCE))
            if failure := (yield from engine.watchdog.prolong(holds, None, until)):
                raise engine.router.unavailable(f"acquire lock {places[0].name!r}", failure)
        engine.require_open()
        if not lease.lost:
            return lease._places[0], None
        if any(hold.state != HELD for hold in lease._holds[:reentered]):
            lease.check()
        lost = next(hold.place for hold in holds if hold.state != HELD)
        lease._loss = None  # before the roll-back, during which a re-entered hold may be lost
        yield from _give_up(engine, lease, reentered)
        if now() >= deadline:
            return lost, [b"busy", b""]
        taken, window, began = 0, len(places), now()


def _try_together(engine: Engine, lease: BaseLease, places: tuple[Place, ...], deadline: float) -> Steps[int]:
    """Tries all in one round trip, and keeps those before the first busy one. Returns how many."""
    options, router = lease._options, engine.router
    holds = [engine.new_hold(lease, place) for place in places]
    commands = [(hold.place.slot, hold.acquisition(b"")) for hold in holds]
    asked_at = now()
    until = min(deadline, asked_at + options.ttl)
    replies, resent = yield from router.request_all(ACQUIRE, commands, until, options.patience, durable=True)
    engine.require_open()
    kept = 0
    for index, (hold, reply) in enumerate(zip(holds, replies, strict=True)):
        if type(reply) is int:
            kept += index == kept and engine.accept(hold, reply, asked_at)
        elif isinstance(reply, Failure):
            raise router.unavailable(f"acquire lock {hold.place.name!r}", reply, ACQUIRE)
        else:
            busy_holder(hold.place, hold.mode, reply)
            hold.settled = not resent
    for node in {router.topology.node_for(place.slot) for place in places}:
        if node:
            node.listener.wake()
    if kept < len(holds):
        yield from _give_up(engine, lease, len(lease._holds) - len(holds) + kept)
    return kept


def _give_up(engine: Engine, lease: BaseLease, keep: int) -> Steps[None]:
    holds = lease._holds[keep:]
    for hold in holds:
        engine.retire(hold)
    yield from release.roll_back(engine, [hold for hold in holds if not hold.settled])
    del lease._holds[keep:]
