"""The requests that run the scripts, and the types of their replies. No other module knows either shape."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ..transport.requests import RAW, REPLY_TIMEOUT, Kind, Request
from ..transport.resp import Reply
from . import records, scripts
from .keys import LockKeys
from .options import EXCLUSIVE, Options, milliseconds
from .records import Holder, Waiter

PAGE = 200  # sharers, and waiters, in one reply of inspect.lua
SCAN_COUNT = b"1000"
CALL_TIMEOUT = 5.0  # it cannot be sent again, so it is given longer


@dataclass(slots=True)
class Granted:
    fence: int
    asked_at: float  # the lease counts from here, which is before Redis set the expiry


@dataclass(slots=True)
class NotGranted:
    resent: bool  # an earlier copy of the request may still land


@dataclass(slots=True)
class Busy(NotGranted):
    holder: bytes  # the value of the lock's key
    look_in: float  # when a holder could have expired, which sends no push


@dataclass(slots=True)
class Incompatible(NotGranted):
    """The name is stored in a newer format, or shared under another limit. Waiting cannot help."""

    holder: bytes


class Push(NamedTuple):
    kind: bytes  # "grant", "look" or "lost"
    fence: int
    beat: int  # the heartbeat that a grant answers
    owner: bytes
    key: bytes


class Released(NamedTuple):
    was_held: bool | None  # None: an earlier copy of the request may have released it
    grants: tuple[Push, ...] = ()  # for this client's own waiters, who get them by reply and not by push


class Outcome(NamedTuple):
    """Of a guarded command."""

    held: bool
    reply: Reply = None
    error: str | None = None


class Page(NamedTuple):
    holders: dict[bytes, Holder]  # by owner
    waiters: list[Waiter]
    next: tuple[int, int] | None  # where the next page starts, if there may be one


def is_positive(reply: Reply) -> bool:
    return type(reply) is int and reply > 0


def read_acquire(reply: Reply, sent_at: float, resent: bool) -> Granted | Busy | Incompatible:
    if type(reply) is int:
        return Granted(reply, sent_at)
    if reply[0] == b"busy":
        return Busy(resent, reply[1], (reply[2] + 1) / 1000)
    return Incompatible(resent, reply[1])


def read_push(message: bytes) -> Push | None:
    """None for a message that no script of ours sent."""
    try:
        kind, fence, beat, length, rest = message.split(b" ", 4)
        return Push(kind, int(fence), int(beat), rest[: int(length)], rest[int(length) :])
    except ValueError:
        return None


def _read_release(reply: Reply, _sent_at: float, resent: bool) -> Released:
    if reply == 1:
        return RELEASED
    held, *messages = reply if type(reply) is list else [reply]
    return Released(True if held else None if resent else False, (*filter(None, map(read_push, messages)),))


def _read_outcome(reply: Reply, _sent_at: float, _resent: bool) -> Outcome:
    if reply[0] == b"error":
        return Outcome(True, error=reply[1].decode(errors="replace"))
    return Outcome(reply[0] == b"done", *reply[1:])


def _read_page(reply: Reply, _sent_at: float, _resent: bool) -> Page | None:
    if reply is None:
        return None
    now_us, value, ttl_ms, sharers, queue = reply
    record, holders, waiters = value and records.parse_record(value), {}, []
    if record:
        mode, fence, owner = record
        live = (
            [each for each in sharers if each[2] > 0] if owner == records.GROUP else [(owner, fence, ttl_ms)]
        )
        for owner, fence, its_ttl in live:
            age = max(0, now_us - fence) / 1e6  # a fence is the time of its grant
            remaining = its_ttl / 1000 if its_ttl >= 0 else None
            holders[owner] = Holder(
                *records.parse_owner(owner), fence, age, remaining, records.mode_name(mode)
            )
    elif value is not None:
        token, kind = (
            value.decode(errors="backslashreplace"),
            "newer" if records.is_newer(value) else "foreign",
        )
        holders[value] = Holder(
            token, None, None, None, None, None, ttl_ms / 1000 if ttl_ms >= 0 else None, kind
        )
    place = b"0"
    for owner, entry in queue:
        place, lapses, mode = entry.split(b" ", 3)[:3]
        if int(lapses) * 1000 > now_us:
            waited = max(0, now_us - int(place)) / 1e6
            waiters.append(Waiter(*records.parse_owner(owner), waited, records.mode_name(mode)))
    after = sharers[-1][1] if sharers else 0, int(place)
    return Page(holders, waiters, after if PAGE in (len(sharers), len(queue)) else None)


RELEASED = Released(True)
_ACQUIRE = Kind(read_acquire, scripts.ACQUIRE, needs_replicas=is_positive)
_EXTEND = Kind(lambda reply, _at, _resent: bool(reply), scripts.EXTEND, is_positive, only_prolongs=True)
_RELEASE = Kind(_read_release, scripts.RELEASE)
_HAND_OVER = replace(_RELEASE, answer_last=True)
_TRANSFER = Kind(lambda fence, at, _: Granted(fence, at) if fence else None, scripts.TRANSFER, is_positive)
_CALL = Kind(_read_outcome, scripts.CALL, once=True)
_FORCE_RELEASE = Kind(lambda reply, _at, resent: bool(reply or resent), scripts.FORCE_RELEASE)
_INSPECT = Kind(_read_page, scripts.INSPECT)
_SCAN: Kind[tuple[bytes, list[bytes]]] = Kind(lambda reply, _at, _resent: (reply[0], reply[1]))


def heartbeat(beat: int, address: bytes | None) -> bytes:
    """What makes `acquire` wait in the queue, and tells a releaser how to reach us."""
    return b"%d %b" % (beat, address or b"POLL ")


def acquire(
    keys: LockKeys, owner: bytes, options: Options, heartbeat: bytes = b""
) -> Request[Granted | Busy | Incompatible]:
    arguments = owner, options.mode, options.ttl_ms, heartbeat
    return _ACQUIRE.run(keys.slot, keys.all(), arguments, options.reply_timeout)


def extend(keys: LockKeys, owner: bytes, mode: bytes, ttl_ms: bytes, reply_timeout: float) -> Request[bool]:
    """Its reply says whether the owner still holds."""
    declared = (keys.key,) if mode == EXCLUSIVE else keys.all()
    return _EXTEND.run(keys.slot, declared, (owner, ttl_ms), reply_timeout)


def release(
    keys: LockKeys,
    owner: bytes,
    rest: float = 0,
    reply_timeout: float = REPLY_TIMEOUT,
    contended: bool = False,
) -> Request[Released]:
    arguments = owner, milliseconds(rest) if rest > 0 else b"0"
    return (_HAND_OVER if contended else _RELEASE).run(keys.slot, keys.all(), arguments, reply_timeout)


def transfer(
    keys: LockKeys, owner: bytes, heir: bytes, ttl: float, timeout: float
) -> Request[Granted | None]:
    return _TRANSFER.run(keys.slot, keys.all(), (owner, heir, milliseconds(ttl)), timeout)


def call(keys: LockKeys, owner: bytes, command: list[bytes], its_keys: list[bytes]) -> Request[Outcome]:
    return _CALL.run(keys.slot, (*keys.all(), *its_keys), (owner, *command), CALL_TIMEOUT)


def keys_of_command(slot: int, command: list[bytes]) -> Request[list[bytes]]:
    return Request(RAW, slot, (b"COMMAND", b"GETKEYS", *command))


def force_release(keys: LockKeys, owner: bytes, fence: int, channel: bytes) -> Request[bool]:
    return _FORCE_RELEASE.run(keys.slot, keys.all(), (owner, b"%d" % fence, channel))


def inspect(keys: LockKeys, after: tuple[int, int] = (0, 0)) -> Request[Page | None]:
    return _INSPECT.run(keys.slot, keys.all(), (b"%d" % PAGE, b"%d" % after[0], b"%d" % after[1]))


def scan(slot: int, cursor: bytes, glob: bytes) -> Request[tuple[bytes, list[bytes]]]:
    """Its reply is the next cursor, and some keys."""
    return Request(_SCAN, slot, (b"SCAN", cursor, b"MATCH", glob, b"COUNT", SCAN_COUNT, b"TYPE", b"string"))
