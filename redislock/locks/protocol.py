"""The requests that run the scripts, and the types of their replies. No other module knows either shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..info import Holder, Waiter
from ..runtime import T
from ..transport import RAW, REPLY_TIMEOUT, Grace, Kind, Request
from ..transport.resp import Reply, evalsha, pack, pack_words, template
from . import records, scripts
from .keys import Keyspace, LockKeys
from .options import EXCLUSIVE, Options, milliseconds

PAGE = 200  # sharers, and waiters, in one reply of inspect.lua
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
    look_in: float  # until a holder could expire, which sends no push; 0 if the queue was too long to tell
    _holders: Reply = None  # only after a try, and read only if it ends in an error

    def holders(self) -> tuple[Holder, ...]:
        return (*read_holders(self.holder, *self._holders).values(),) if self._holders else ()


@dataclass(slots=True)
class Incompatible(NotGranted):
    """The name is stored in a newer format, or shared under another limit. Waiting cannot help."""

    holder: bytes


Verdict = Granted | Busy | Incompatible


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
    rounded: bool = False  # an integer in the reply may have lost digits


class Vacancy(NamedTuple):
    """After a look for holders that have gone."""

    has_opened: bool = False
    due_in: float = math.inf
    removed: Sequence[bytes] = ()  # their owners


class Page(NamedTuple):
    holders: dict[bytes, Holder]  # by owner
    waiters: list[Waiter]
    next: tuple[int, int] | None  # where the next page starts, if there may be one


def is_positive(reply: Reply) -> bool:
    return type(reply) is int and reply > 0


def read_acquire(reply: Reply, sent_at: float, resent: bool) -> Verdict:
    if type(reply) is int:
        return Granted(reply, sent_at)
    if reply[0] == b"busy":
        return Busy(resent, reply[1], (reply[2] + 1) / 1000, reply[3] if len(reply) > 3 else None)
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


def _is_rounded(reply: Reply) -> bool:
    """Lua has made a double of every integer."""
    return any(map(_is_rounded, reply)) if type(reply) is list else type(reply) is int and abs(reply) >= 2**53


def _read_outcome(reply: Reply, _sent_at: float, _resent: bool) -> Outcome:
    if reply[0] == b"error":
        return Outcome(True, error=reply[1].decode(errors="replace"))
    value = reply[1] if len(reply) > 1 else None
    return Outcome(reply[0] == b"done", value, rounded=_is_rounded(value))


def read_holders(value: bytes | None, now_us: int, ttl_ms: int, sharers: Reply) -> dict[bytes, Holder]:
    def remaining(ms: int) -> float | None:
        return ms / 1000 if ms >= 0 else None

    if value is None:
        return {}
    if not (record := records.parse_record(value)):
        token, kind = (
            value.decode(errors="backslashreplace"),
            "newer" if records.is_newer(value) else "foreign",
        )
        return {value: Holder(token, None, None, None, None, None, remaining(ttl_ms), kind)}
    mode, fence, owner = record
    live = [each for each in sharers if each[2] > 0] if owner == records.GROUP else [(owner, fence, ttl_ms)]
    holders = {}
    for owner, fence, ms in live:
        age = max(0, now_us - fence) / 1e6  # a fence is the time of its grant
        holders[owner] = records.holder_of(owner, fence, age, remaining(ms), mode)
    return holders


def _read_page(reply: Reply, _sent_at: float, _resent: bool) -> Page | None:
    if reply is None:
        return None
    now_us, value, ttl_ms, sharers, queue = reply
    holders, waiters = read_holders(value, now_us, ttl_ms, sharers), []
    place = b"0"
    for owner, entry in queue:
        place, lapses, mode = entry.split(b" ", 3)[:3]
        if int(lapses) * 1000 > now_us:
            waited = max(0, now_us - int(place)) / 1e6
            waiters.append(records.waiter_of(owner, waited, mode))
    after = sharers[-1][1] if sharers else 0, int(place)
    return Page(holders, waiters, after if PAGE in (len(sharers), len(queue)) else None)


RELEASED = Released(True)
_ACQUIRE = Kind(read_acquire, scripts.ACQUIRE, needs_replicas=is_positive, grants=True)
_EXTEND = Kind(lambda reply, _at, _resent: bool(reply), scripts.EXTEND, is_positive)
_RESTORE = replace(_EXTEND, script=scripts.RESTORE)
_RELEASE = Kind(_read_release, scripts.RELEASE)
_HAND_OVER = replace(_RELEASE, answer_last=True)
_TRANSFER = Kind(
    lambda fence, at, _: Granted(fence, at) if fence else None, scripts.TRANSFER, is_positive, grants=True
)
_DETACH = replace(_TRANSFER, grants=False)  # its caller holds already, so no grace need hold it up
_CALL = Kind(_read_outcome, scripts.CALL, bulky=True, once=True)
_FORCE_RELEASE = Kind(lambda reply, _at, resent: bool(reply or resent), scripts.FORCE_RELEASE)
_ATTEND = Kind(lambda reply, _at, _resent: bool(reply), scripts.ATTEND)
_TAKE_OVER = Kind(
    lambda reply, _at, _resent: Vacancy(
        reply[0] > 0, reply[1] / 1000 if reply[1] >= 0 else math.inf, reply[2:]
    ),
    scripts.TAKE_OVER,
)
_INSPECT = Kind(_read_page, scripts.INSPECT)
_SCAN: Kind[tuple[bytes, list[bytes]]] = Kind(lambda reply, _at, _resent: (reply[0], reply[1]))
_WORD = template(b"%b")
_ACQUIRING = evalsha(scripts.ACQUIRE.sha, 6, 4) + b"%b" + _WORD * 4
_RELEASING = evalsha(scripts.RELEASE.sha, 6, 2) + b"%b" + _WORD * 2
_EXTENDING = evalsha(scripts.EXTEND.sha, 1, 2) + _WORD * 3
TICKET = b"ticket:"  # before the token of a hold that waits to be adopted
POLL = b"POLL "  # the address of a waiter that no push can reach


def run(kind: Kind[T], keys: LockKeys, *arguments: bytes, timeout: float = REPLY_TIMEOUT) -> Request[T]:
    """A request that runs a script on all of a lock's keys."""
    assert kind.script
    start = evalsha(kind.script.sha, 6 + len(keys.more), len(arguments))
    return Request(kind, keys.slot, start + keys.packed + pack_words(keys.more + arguments), timeout)


def acquire(keys: LockKeys, owner: bytes, options: Options, beat: bytes = b"") -> Request[Verdict]:
    """With `beat`, which is "<number> <address>", it waits in the queue. Without, it tries once."""
    mode, ttl = options.mode, options.ttl_ms
    payload = _ACQUIRING % (keys.packed, len(owner), owner, len(mode), mode, len(ttl), ttl, len(beat), beat)
    return Request(_ACQUIRE, keys.slot, payload, options.reply_timeout, options.ttl)


def extend(keys: LockKeys, owner: bytes, mode: bytes, ttl: bytes, timeout: float) -> Request[bool]:
    """Its reply says whether the owner still holds."""
    if mode != EXCLUSIVE:
        return run(_EXTEND, keys, owner, ttl, timeout=timeout)
    payload = _EXTENDING % (len(keys.key), keys.key, len(owner), owner, len(ttl), ttl)
    return Request(_EXTEND, keys.slot, payload, timeout)


def restore(keys: LockKeys, owner: bytes, mode: bytes, fence: int, ttl: float, grace: Grace) -> Request[bool]:
    """Writes a lease back after a restart. Its reply says whether the owner holds."""
    return run(
        _RESTORE,
        keys,
        owner,
        mode,
        b"%d" % fence,
        milliseconds(ttl),
        b"%d" % grace.ends_ms,
        b"%d" % grace.began_ms,
    )


def release(keys: LockKeys, owner: bytes, rest: float, timeout: float, contended: bool) -> Request[Released]:
    rest_ms = milliseconds(rest) if rest > 0 else b"0"
    payload = _RELEASING % (keys.packed, len(owner), owner, len(rest_ms), rest_ms)
    return Request(_HAND_OVER if contended else _RELEASE, keys.slot, payload, timeout)


def transfer(
    keys: LockKeys, owner: bytes, heir: bytes, ttl: float, timeout: float
) -> Request[Granted | None]:
    kind = _DETACH if heir.startswith(TICKET) else _TRANSFER
    return run(kind, keys, owner, heir, milliseconds(ttl), timeout=timeout)


def call(keys: LockKeys, owner: bytes, command: list[bytes], its_keys: list[bytes]) -> Request[Outcome]:
    return run(
        _CALL, replace(keys, more=(*its_keys,)) if its_keys else keys, owner, *command, timeout=CALL_TIMEOUT
    )


def keys_of_command(slot: int, command: list[bytes]) -> Request[list[bytes]]:
    return Request(RAW, slot, pack((b"COMMAND", b"GETKEYS", *command)))


def force_release(keys: LockKeys, owner: bytes, fence: int, channel: bytes) -> Request[bool]:
    return run(_FORCE_RELEASE, keys, owner, b"%d" % fence, channel)


def attend(
    keyspace: Keyspace, keys: LockKeys, owner: bytes, options: Options, takeover: float, rest: float
) -> Request[bool]:
    arguments = owner, milliseconds(takeover), milliseconds(max(rest, 0)), options.ttl_ms
    return run(_ATTEND, _with_presence(keyspace, keys), keyspace.channel(b""), *arguments)


def take_over(keyspace: Keyspace, keys: LockKeys) -> Request[Vacancy]:
    return run(_TAKE_OVER, _with_presence(keyspace, keys), keyspace.channel(b""))


def _with_presence(keyspace: Keyspace, keys: LockKeys) -> LockKeys:
    return replace(keys, more=(keyspace.companion(keys, b"presence"),))


def inspect(keys: LockKeys, after: tuple[int, int] = (0, 0)) -> Request[Page | None]:
    return run(_INSPECT, keys, b"%d" % PAGE, b"%d" % after[0], b"%d" % after[1])


def scan(slot: int, cursor: bytes, glob: bytes) -> Request[tuple[bytes, list[bytes]]]:
    """Its reply is the next cursor, and some keys."""
    return Request(
        _SCAN, slot, pack((b"SCAN", cursor, b"MATCH", glob, b"COUNT", b"1000", b"TYPE", b"string"))
    )
