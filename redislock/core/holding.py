"""What a holder can ask of Redis: more time, a guarded command, or to pass the lease on."""

from __future__ import annotations

import base64
import json
from typing import TYPE_CHECKING, Any

from redis import ResponseError

from ..errors import LockError, LockLost, LockUnavailable
from . import acquire, release
from .calls import Call, Failure, Word, evalsha, pack
from .clock import now
from .holds import Hold
from .keys import Place, slot_of
from .options import SHORTEST_TTL, Duration, covering, milliseconds, seconds
from .runtime import Steps
from .scripts import CALL, TRANSFER
from .watchdog import GONE

if TYPE_CHECKING:
    from .engine import Engine
    from .lease import BaseLease

MOST_WORDS = 7000  # Lua's stack holds 8,000 values
CALL_PATIENCE = 5.0  # it cannot be sent again, so it is given longer
_TICKET = "redislock1."


def extend(engine: Engine, lease: BaseLease, ttl: Duration) -> Steps[None]:
    wanted = covering(seconds("ttl", ttl, SHORTEST_TTL))
    lease.check()
    failure = yield from engine.watchdog.prolong(lease._holds, wanted, now() + lease.remaining)
    lease.check()
    if failure:
        raise engine.router.unavailable(f"extend lock {lease.name!r}", failure)


def call(engine: Engine, lease: BaseLease, words: tuple[Word, ...]) -> Steps[Any]:
    if not 0 < len(words) <= MOST_WORDS:
        raise ValueError(f"call() takes a command of 1 to {MOST_WORDS:,} words, not {len(words):,}")
    for word in words:
        if type(word) is bool or not isinstance(word, Word):
            raise TypeError(f"each word of a command must be str, bytes, int or float, not {word!r}")
    hold = lease._only_hold("call")
    router, place = engine.router, hold.place
    keys = (yield from _keys_of(engine, hold, words)) if router.topology.slots else ()
    request = Call(evalsha(CALL, place, hold.owner, *words, more_keys=keys), place.slot, CALL, CALL_PATIENCE)
    reply = yield from router.request(request, hold.deadline, once=True)
    if isinstance(reply, Failure):
        if request.resent:
            raise LockUnavailable(
                f"outcome unknown: {words[0]!r} under lock {place.name!r} was sent, but the reply "
                f"from {router.topology.target} was lost ({reply.message}); "
                "read the data before you try again"
            )
        lease.check()
        raise router.unavailable(f"run {words[0]!r} under lock {place.name!r}", reply, CALL)
    if reply[0] == b"lost":
        engine.lose(hold, GONE)
        raise LockLost(lease._loss or f"lock {place.name!r} was released before {words[0]!r} could run")
    if reply[0] == b"error":
        raise ResponseError(reply[1].decode(errors="replace"))
    return _decoded(reply[1], router.topology.target.seeds[0].settings)


def _keys_of(engine: Engine, hold: Hold, words: tuple[Word, ...]) -> Steps[tuple[bytes, ...]]:
    """On a cluster, a key that a script has not declared reads as missing while its slot moves."""
    place = hold.place
    keys = yield from engine.router.request(
        Call(pack((b"COMMAND", b"GETKEYS", *words)), place.slot), hold.deadline
    )
    if isinstance(keys, Failure):
        if keys.code == "ERR":  # it has no keys, or is malformed and will say so itself
            return ()
        raise engine.router.unavailable(f"run {words[0]!r} under lock {place.name!r}", keys)
    for key in keys:
        if slot_of(key) != place.slot:
            raise ValueError(
                f"key {key!r} is not in the slot of lock {place.name!r}; give both the same {{hash tag}}"
            )
    return tuple(keys)


def _decoded(reply: Any, settings: dict[str, Any]) -> Any:
    if isinstance(reply, list):
        return [_decoded(item, settings) for item in reply]
    if isinstance(reply, bytes) and settings.get("decode_responses"):
        return reply.decode(settings.get("encoding", "utf-8"), settings.get("encoding_errors", "strict"))
    return reply


def detach(engine: Engine, lease: BaseLease, ttl: Duration | None) -> Steps[str]:
    life = lease._options.ttl if ttl is None else seconds("ttl", ttl, SHORTEST_TTL)
    hold = lease._only_hold("detach")
    if len(hold.leases) > 1:
        raise LockError(f"lock {lease.name!r} has been re-entered; only its last open lease can be detached")
    release.let_go(engine, lease)
    # A hold of the lease that is never accepted: if this fails, abandoning the lease gives it back too.
    parked = Hold(b"ticket:" + engine.new_owner(hold.options.label), hold.place, hold.options, lease)
    lease._holds.append(parked)
    engine.detaching.add(hold.owner)
    try:
        fence, _ = yield from _transfer(engine, hold.owner, parked, life, hold.deadline)
    finally:
        engine.detaching.discard(hold.owner)
    lease._holds.pop()
    if not fence:
        lease._lose(hold, GONE)
        raise LockLost(lease._loss)
    hold.settled = True
    engine.counts.released += 1
    fields = [hold.place.name, hold.mode.decode(), parked.owner.decode("latin-1")]
    return _TICKET + base64.urlsafe_b64encode(json.dumps(fields).encode()).decode()


def read_ticket(ticket: str) -> tuple[str, bytes, bytes]:
    """Name, mode and owner."""
    if not isinstance(ticket, str):
        raise TypeError(f"a ticket is the string that detach() returned, not {type(ticket).__name__}")
    try:
        name, mode, owner = json.loads(base64.urlsafe_b64decode(ticket.strip().split(_TICKET, 1)[1]))
        return name, mode.encode(), owner.encode("latin-1")
    except (ValueError, TypeError, IndexError, AttributeError):
        raise ValueError("this is not a whole ticket from detach(), or is from a newer redislock") from None


def adopt(engine: Engine, lease: BaseLease, place: Place, mode: bytes, owner: bytes) -> Steps[None]:
    engine.require("adopt()")
    hold = engine.new_hold(lease, place)
    hold.mode = mode
    for _ in range(3):
        fence, request = yield from _transfer(engine, owner, hold, hold.options.ttl, now() + hold.options.ttl)
        engine.require_open()
        if not fence:
            raise LockLost(
                f"the ticket for lock {place.name!r} has expired, or was adopted or force-released"
            )
        request.node.listener.wake()
        if engine.accept(hold, fence, request.sent_at):
            return acquire.grant(engine, lease)
    raise engine.router.unavailable(f"adopt lock {place.name!r}", acquire.TOO_SLOW)


def _transfer(engine: Engine, owner: bytes, heir: Hold, ttl: float, until: float) -> Steps[tuple[int, Call]]:
    place = heir.place
    payload = evalsha(TRANSFER, place, owner, heir.owner, milliseconds(ttl))
    request = Call(payload, place.slot, TRANSFER, heir.options.patience, durable=True)
    reply = yield from engine.router.request(request, until)
    if isinstance(reply, Failure):
        raise engine.router.unavailable(f"pass on lock {place.name!r}", reply, TRANSFER)
    return reply, request
