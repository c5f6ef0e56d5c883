"""What a holder can ask of Redis: more time, a guarded command, or to pass the lease on."""

import base64
import json
from typing import NamedTuple

from redis import ResponseError

from ..errors import LockError, LockLost, LockUnavailable
from ..runtime import Steps, Wakeup, now
from ..transport import Failure, Grace, Transport, slot_of
from ..transport.resp import Reply, Word, encode
from . import acquire, protocol, scripts
from .keys import LockKeys
from .line import TOO_SLOW
from .options import SHORTEST_TTL, Duration, covering, seconds, shown, timeout_seconds
from .protocol import Granted
from .session import Session
from .state import GONE, Claim, LeaseState

MOST_WORDS = 7000  # Lua's stack holds 8,000 values
LONGEST_TICKET = 50_000  # a name and a label of 1,024 bytes each, escaped
_TICKET = "redislock1."


def require_held(lease: LeaseState) -> None:
    if lease.is_lost(now()):
        raise lease.error()
    if lease.ended:
        raise LockLost(f"{lease} has been released; acquire it again", name=lease.keys[0].name)


def _only_claim(lease: LeaseState, method: str) -> Claim:
    if len(lease.claims) > 1:
        raise LockError(f"{method}() needs a lease on one name, not {lease}")
    require_held(lease)
    return lease.claims[0]


def grace_of(session: Session, keys: LockKeys) -> Steps[Grace | Failure | None]:
    """None unless a restart may just have lost the key. In a grace, nobody else has been granted."""
    for transport in session.servers.transports:
        if (shard := transport.shard(keys.slot)) and (grace := (yield from shard.grace())):
            return grace
    return None


def wait_lost(lease: LeaseState, timeout: Duration | None) -> Steps[bool]:
    watcher = Wakeup().until(now() + timeout_seconds(timeout))
    if not lease.is_lost(now()) and not lease.ended:
        try:
            lease.watch(watcher)
            yield watcher
        finally:
            lease.unwatch(watcher)
    return lease.is_lost(now())


def extend(session: Session, lease: LeaseState, ttl: Duration) -> Steps[None]:
    wanted = covering(seconds("ttl", ttl, SHORTEST_TTL))
    require_held(lease)
    failure = yield from session.watchdog.prolong(lease.claims, wanted, min(c.deadline for c in lease.claims))
    require_held(lease)
    if failure:
        raise session.servers.unavailable(f"extend lock {lease.keys[0].name!r}", failure)


def call(session: Session, lease: LeaseState, words: tuple[Word, ...]) -> Steps[Reply]:
    if not 0 < len(words) <= MOST_WORDS:
        raise ValueError(f"call() takes a command of 1 to {MOST_WORDS:,} words, not {len(words):,}")
    for word in words:
        if type(word) is bool or not isinstance(word, Word):
            raise TypeError(f"each word of a command must be str, bytes, int or float, not {shown(word)}")
    transport, claim = session.servers.only("call()"), _only_claim(lease, "call")
    command, what = list(map(encode, words)), f"{shown(words[0])} under lock {claim.keys.name!r}"
    its_keys = (yield from _keys_of(transport, claim, command, what)) if transport.topology.slots else []
    request = protocol.call(claim.keys, claim.owner, command, its_keys)
    reply = yield from transport.request(request, claim.deadline)
    if not isinstance(reply, Failure) and not reply.held and (yield from grace_of(session, claim.keys)):
        yield from extend(session, lease, SHORTEST_TTL)  # which writes it back; the command has not run
        reply = yield from transport.request(request, claim.deadline)
    if isinstance(reply, Failure):
        if reply.may_have_run:
            raise LockUnavailable(
                f"outcome unknown: {what} was sent, but the reply from {transport.site.target} was lost "
                f"({reply.message}); read the data before you try again"
            ) from reply.cause
        require_held(lease)
        raise transport.unavailable(f"run {what}", reply, scripts.CALL)
    if not reply.held:
        claim.lose(GONE)
        raise LockLost(
            lease.loss or f"lock {claim.keys.name!r} was released before {shown(words[0])} could run",
            name=claim.keys.name,
        )
    if reply.error:
        raise ResponseError(reply.error)
    if reply.rounded:
        raise LockError(
            f"{what} ran, but its reply has an integer of 2**53 or more, which Redis's Lua rounds; "
            "do not send it again, and read the value as a string, as GET does"
        )
    return transport.site.target.decoded(reply.reply)


def _keys_of(transport: Transport, claim: Claim, command: list[bytes], what: str) -> Steps[list[bytes]]:
    """On a cluster, a key that a script has not declared reads as missing while its slot moves."""
    keys = yield from transport.request(protocol.keys_of_command(claim.keys.slot, command), claim.deadline)
    if isinstance(keys, Failure):
        if keys.code == "ERR":  # it has no keys, or is malformed and will say so itself
            return []
        raise transport.unavailable(f"run {what}", keys)
    for key in keys:
        if slot_of(key) != claim.keys.slot:
            raise ValueError(
                f"key {shown(key)} is not in the slot of lock {claim.keys.name!r}; "
                "give both the same {hash tag}"
            )
    return keys


def detach(session: Session, lease: LeaseState, ttl: Duration | None) -> Steps[str]:
    life = lease.options.ttl if ttl is None else seconds("ttl", ttl, SHORTEST_TTL)
    transport, claim = session.servers.only("detach()"), _only_claim(lease, "detach")
    if len(claim.leases) > 1:
        raise LockError(f"{lease} has been re-entered; only its last open lease can be detached")
    # A claim of the lease that is never accepted: if this fails, abandoning the lease gives it back too.
    parked = session.new_claim(claim.keys, claim.options, lease.add, lease.where, protocol.TICKET)
    lease.end()
    session.cleanup.leaving.add(claim.owner)
    try:
        moved = yield from _transfer(transport, claim.owner, parked, life, claim.deadline)
        grace = None if moved else (yield from grace_of(session, claim.keys))
        if isinstance(grace, Grace) and now() < claim.deadline:
            restore = protocol.restore(claim.keys, claim.owner, claim.mode, claim.fence, life, grace)
            yield from transport.request(restore, claim.deadline)
            moved = yield from _transfer(transport, claim.owner, parked, life, claim.deadline)
    finally:
        session.cleanup.leaving.discard(claim.owner)
    lease.forget(1)
    if not moved:
        lease.lose(claim, GONE)
        raise lease.error()
    claim.settle()
    session.counts.released += 1
    fields = [claim.keys.name, claim.mode.decode(), parked.owner.decode("latin-1")]
    return _TICKET + base64.urlsafe_b64encode(json.dumps(fields).encode()).decode()


class Ticket(NamedTuple):
    name: str
    mode: bytes
    owner: bytes


def read_ticket(ticket: str) -> Ticket:
    if not isinstance(ticket, str):
        raise TypeError(f"a ticket is the string that detach() returned, not {type(ticket).__name__}")
    try:
        ticket = ticket[:LONGEST_TICKET]
        name, mode, owner = json.loads(base64.urlsafe_b64decode(ticket.strip().split(_TICKET, 1)[1]))
        return Ticket(name, mode.encode(), owner.encode("latin-1"))
    except (ValueError, TypeError, IndexError, AttributeError):
        raise ValueError("this is not a whole ticket from detach(), or is from a newer redislock") from None


def adopt(session: Session, lease: LeaseState, ticket: Ticket) -> Steps[None]:
    transport, ttl = session.servers.only("adopt()"), lease.options.ttl
    claim = session.new_claim(lease.keys[0], lease.options, lease.add, lease.where)
    claim.inherit(ticket.mode)
    for _ in range(3):
        moved = yield from _transfer(transport, ticket.owner, claim, ttl, now() + ttl)
        session.require_open()
        if not moved:
            raise LockLost(
                f"the ticket for {lease} has expired, or was adopted or force-released", name=ticket.name
            )
        if shard := transport.shard(claim.keys.slot):
            shard.listen()
        if session.accept(claim, moved):
            yield from acquire.store_terms(session, lease, now() + ttl)
            return acquire.grant(session, lease)
    raise transport.unavailable(f"adopt {lease}", TOO_SLOW)


def _transfer(
    transport: Transport, owner: bytes, heir: Claim, ttl: float, until: float
) -> Steps[Granted | None]:
    request = protocol.transfer(heir.keys, owner, heir.owner, ttl, heir.options.reply_timeout)
    reply = yield from transport.request(request, until)
    if isinstance(reply, Failure):
        raise transport.unavailable(f"pass on lock {heir.keys.name!r}", reply, scripts.TRANSFER)
    return reply
