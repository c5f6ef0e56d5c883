"""Asking for one lock, and waiting in its queue."""

import math
from collections.abc import Callable
from typing import TypeVar

from ..runtime import Steps, backoff, log, now
from ..transport import SILENT, Failure, Request, Shard, Transport
from . import protocol, records
from .deadlock import FIRST_LOOK, Vigil
from .keys import LockKeys
from .options import Options
from .protocol import Busy, Granted, Incompatible, NotGranted
from .session import Session
from .state import HELD, Claim, LeaseState

Other = TypeVar("Other", bound=NotGranted)
Ask = Callable[[LockKeys, bytes, Options, bytes], Request[Granted | Busy | Other]]
TOO_SLOW = Failure(SILENT, "its replies take most of the ttl; use a longer one")
LONGEST_POLL = 0.25


def wait_in_line(
    session: Session,
    transport: Transport,
    claim: Claim,
    deadline: float,
    ask: Ask[Other],
    trust_pushes: bool,
    waited: float = 0.0,
) -> Steps[Busy | Other | None]:
    """Returns None once the claim is held, else the reply that ended the wait.

    `waited` is for how long its caller has already waited for the same thing in another way.
    """
    keys, options, beat, late = claim.keys, claim.options, 0, 0
    wait: _Wait | None = None
    while True:
        asked_at, shard, gaps, beat = now(), transport.shard(keys.slot), session.gaps, beat + 1
        address, waiting = shard.listen() if shard else None, asked_at < deadline
        heartbeat = b"%d %b" % (beat, address or protocol.POLL) if waiting else b""
        request, gives_up_at = ask(keys, claim.owner, options, heartbeat), asked_at + options.outage
        reply = yield from transport.request(
            request, deadline if deadline < gives_up_at else gives_up_at, deadline
        )
        if not address and type(reply) is not Failure and (found := transport.shard(keys.slot)):
            found.listen()
        if type(reply) is Granted and session.accept(claim, reply):
            return None

        session.require_open()
        if isinstance(reply, Granted) and (late := late + 1) <= 2:
            continue
        if isinstance(reply, Granted | Failure):
            failure = reply if isinstance(reply, Failure) else TOO_SLOW
            raise transport.unavailable(f"acquire lock {keys.name!r}", failure, request.kind.script)
        if isinstance(reply, Busy) and not waiting and (yield from _may_be_free(session, claim, reply)):
            continue
        if not isinstance(reply, Busy) or not waiting:
            # The script has taken us out of the queue, unless it refused before it got that far.
            claim.settle(not reply.resent and (beat == 1 or type(reply) is not Incompatible))
            return reply

        late, wait = 0, wait or _Wait(session, transport, claim, deadline, asked_at, waited)
        yield from wait.for_news(reply, asked_at, shard if address else None)
        # Asking again is how a pushed grant gets the replicas' word, or a whole ttl that will not be renewed.
        # After a gap it may come from a server that has restarted, and has not yet said so.
        pushed, shard = claim.pushed_grant(beat, asked_at), transport.shard(keys.slot)
        is_enough = (
            trust_pushes and options.renew and gaps == session.gaps and shard and not shard.confirms_grants
        )
        if pushed and is_enough and session.accept(claim, pushed):
            return None
        session.require_open()


def _may_be_free(session: Session, claim: Claim, reply: Busy) -> Steps[bool]:
    """For a caller that will not wait: those ahead may be dead, or an earlier caller saw the holder go."""
    if not reply.look_in:
        return True
    return bool(claim.options.takeover) and (yield from session.takeovers.look(claim)).has_opened


class _Wait:
    """From a claim's first "busy" on."""

    def __init__(
        self,
        session: Session,
        transport: Transport,
        claim: Claim,
        deadline: float,
        started: float,
        waited: float,
    ) -> None:
        self._session, self._transport, self._claim = session, transport, claim
        self._deadline, self._started = deadline, started
        self._polls, self._has_warned = 0, False
        self._vigil: Vigil | None = None
        claim.join_queue()
        start_waiting(session, claim.leases, claim.keys)
        if claim.options.takeover:
            session.takeovers.watch_for(claim)
        held = session.held_by_caller(session)
        for lease in claim.leases:  # lock_all keeps its earlier names
            held.update({each: True for each in lease.claims if each.state == HELD})
        if held and deadline > started + FIRST_LOOK:
            self._vigil = Vigil(transport, claim, held, deadline == math.inf, FIRST_LOOK - waited)

    def for_news(self, reply: Busy, asked_at: float, pushes_from: Shard | None) -> Steps[None]:
        """Or until it is time to ask again."""
        session, claim, vigil = self._session, self._claim, self._vigil
        if vigil and vigil.cycle:
            session.history.deadlocked(claim, vigil.cycle)
            raise vigil.error()
        if not self._has_warned and asked_at - self._started > claim.options.ttl:
            self._has_warned = True
            log.warning(
                "still waiting for lock %r, which is %s", claim.keys.name, records.describe(reply.holder)
            )
            session.history.waited(claim, reply.holder, now() - self._started)

        self._polls, look_in, shard = self._polls + 1, reply.look_in, self._transport.shard(claim.keys.slot)
        if not pushes_from or shard is not pushes_from or not records.is_ours(reply.holder):
            # No push will come: we have no subscription yet, or the holder is another library.
            look_in = min(look_in, backoff(self._polls, LONGEST_POLL))
        source = shard.expect_push(alone=len(session.claims) == 1 and not vigil) if shard else None
        yield claim.news().until(
            min(now() + look_in, asked_at + claim.options.ttl / 3, self._deadline), source
        )


def start_waiting(session: Session, leases: list[LeaseState], keys: LockKeys) -> None:
    session.counts.waited += 1
    for lease in leases:
        if lease.observer:
            lease.observer._on_wait(keys)
