"""Reading what the scripts store, and saying it to people."""

import re
from typing import NamedTuple

from ..errors import LockError
from ..info import Holder, LockInfo, Waiter
from .options import EXCLUSIVE, READER

GROUP = b"group"
_RECORD = re.compile(rb"redislock/1 (\w+) (\d+) (group|\S+ \d+ \S* .*)", re.DOTALL)
ENDLESS, TIMED = b"=", b"@"  # in a token, before where its caller is: whether its wait has a timeout
_WHERE = re.compile(r"[=@]")
_ANY_VERSION = re.compile(rb"redislock/\d+ ")


class Reading(NamedTuple):
    info: LockInfo
    owners: list[bytes]  # of `info.holders`, as stored


def is_ours(value: bytes) -> bool:
    return value.startswith(b"redislock/1 ")


def is_newer(value: bytes) -> bool:
    return not is_ours(value) and bool(_ANY_VERSION.match(value))


def newer_format(name: str) -> LockError:
    return LockError(
        f"lock {name!r} is stored in a newer format than this redislock knows; upgrade redislock"
    )


def parse_record(value: bytes) -> tuple[bytes, int, bytes] | None:
    """Mode, fence and owner."""
    match = _RECORD.fullmatch(value)
    return (match[1], int(match[2]), match[3]) if match else None


def parse_owner(owner: bytes) -> tuple[str, str, int, str | None]:
    """Token, host, pid and label."""
    token, pid, host, label = owner.decode(errors="replace").split(" ", 3)
    return token, host, int(pid), label or None


def short_token(token: str) -> str:
    """Enough to tell it from every other."""
    return _WHERE.split(token, 1)[0]


def is_chosen(holder: Holder, token: str | None) -> bool:
    """For a force-release. A foreign key may be data, so it takes its exact value."""
    is_ours = holder.host is not None
    return (
        is_ours
        if token is None
        else token == holder.token or (is_ours and token == short_token(holder.token))
    )


def where_of(token: str) -> str | None:
    return "".join(_WHERE.split(token, 1)[1:]).replace(",", " ") or None


def is_endless(owner: bytes) -> bool:
    return owner.lstrip(b"0123456789abcdef-").startswith(ENDLESS)


def holder_of(owner: bytes, fence: int, age: float, remaining: float | None, mode: bytes) -> Holder:
    token, host, pid, label = parse_owner(owner)
    return Holder(token, host, pid, label, fence, age, remaining, mode_name(mode), where_of(token))


def waiter_of(owner: bytes, waited: float, mode: bytes) -> Waiter:
    token, host, pid, label = parse_owner(owner)
    return Waiter(token, host, pid, label, waited, mode_name(mode), where_of(token))


def who(party: Holder | Waiter) -> str:
    """For a message. Anyone who can write to Redis chooses these texts, so each is quoted."""
    label, where = f" ({party.label!r})" if party.label else "", f" at {party.where!r}" if party.where else ""
    return f"pid {party.pid} on {party.host!r}{label}{where}"


def mode_name(mode: bytes) -> str:
    return "exclusive" if mode == EXCLUSIVE else "shared" if mode == READER else f"semaphore:{mode.decode()}"


def describe_mode(mode: bytes) -> str:
    return "a read lock" if mode == READER else f"a semaphore of {mode.decode()}"


def describe(value: bytes) -> str:
    """Completes "the lock is ...". It never quotes a foreign value, which could be anything."""
    record = parse_record(value)
    if not record:
        return "held by another library, or its key is in other use" if value else "taken"
    mode, _, owner = record
    if owner == GROUP:
        return f"held by several, as {describe_mode(mode)}"
    holder = who(holder_of(owner, 0, 0, None, mode))
    return f"kept taken by the min_hold of {holder}" if owner.startswith(b"rest:") else f"held by {holder}"
