"""The requests of blocked.lua and blockers.lua, and their replies."""

import json
import math

from ...transport import Kind, Request
from ...transport.resp import Reply
from .. import records, scripts
from ..keys import LockKeys, keys_at
from ..options import EXCLUSIVE, READER
from ..protocol import read_holders, run
from .graph import Blockage, Link, Waiting

CERTAIN, POSSIBLE = b"!", b"?"


def _read_waiting(stored: bytes) -> Waiting | None:
    try:
        key, name, owner = json.loads(stored)
        waiting = Waiting(key.encode("latin-1"), name, owner.encode("latin-1"))
        records.parse_owner(waiting.owner)
        return waiting if keys_at(waiting.key, name).key == waiting.key else None
    except (ValueError, TypeError, AttributeError):  # no script of ours wrote it
        return None


def _read_blockage(reply: Reply, _sent_at: float, _resent: bool) -> Blockage | None:
    if not reply:
        return None
    value, held, blocked, owner, place, mode, writer = reply
    holders, now_us = read_holders(value, *held), held[0]
    links = tuple(
        Link(holders[holder], onward, kind == CERTAIN)
        for holder, kind, stored in blocked
        if holder in holders and (onward := _read_waiting(stored))
    )
    waiter = records.waiter_of(owner, max(0, now_us - int(place)) / 1e6, mode) if owner else None
    is_exclusive = EXCLUSIVE in (mode, value.split()[1])
    room = 1 if is_exclusive else math.inf if mode == READER else int(mode)
    return Blockage(waiter, int(place), links, room, writer, records.is_endless(writer))


_BLOCKED = Kind(lambda _reply, _at, _resent: None, scripts.BLOCKED)
_BLOCKERS = Kind(_read_blockage, scripts.BLOCKERS)


def blocked(
    keys: LockKeys, holder: bytes, waiting: Waiting, is_certain: bool, is_over: bool
) -> Request[None]:
    stored = json.dumps([waiting.key.decode("latin-1"), waiting.name, waiting.owner.decode("latin-1")])
    field = (CERTAIN if is_certain else POSSIBLE) + holder
    return run(_BLOCKED, keys, field, stored.encode(), b"clear" if is_over else b"set")


def blockers(waiting: Waiting) -> Request[Blockage | None]:
    return run(_BLOCKERS, keys_at(waiting.key, waiting.name), waiting.owner)
