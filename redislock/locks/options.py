"""A lock's options: checked before any I/O, and turned into the numbers that the rest runs on."""

import math
import reprlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Never, TypedDict

from ..transport import REPLY_TIMEOUT
from . import mistakes

Duration = float | timedelta

EXCLUSIVE, READER = b"x", b"r"
DEFAULT_TTL = 30.0
SHORTEST_TTL = 0.01
SHORTEST_TAKEOVER = 0.1
LONGEST = 366 * 86400.0
LONGEST_LABEL = 1024


class LeaseOptions(TypedDict, total=False):
    """How a lease behaves once it is held."""

    ttl: Duration | None
    renew: bool
    min_hold: Duration | None
    max_hold: Duration | None
    takeover: Duration | None
    label: str | None
    on_lost: Callable[[Any], object] | None
    cancel_on_lost: bool
    confirm_release: bool | None


class WaitOptions(LeaseOptions, total=False):
    """The options of a lease, and how it is waited for."""

    timeout: Duration | None
    reentrant: bool


class LockOptions(WaitOptions, total=False):
    """All the options of a lock."""

    shared: bool


def shown(value: object) -> str:
    """For a message: a bad argument can be of any size."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    return reprlib.repr(value[:40] if isinstance(value, bytes | bytearray) else value)


def seconds(what: str, value: Duration, least: float = 0.0, most: float = LONGEST) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {shown(value)}")
    if not least <= value <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:.0f}"
        raise ValueError(f"{what} must be {bounds} seconds, not {shown(value)}")
    return float(value)


def timeout_seconds(timeout: Duration | None) -> float:
    if isinstance(timeout, bool):  # as in acquire(False)
        raise TypeError(
            f"timeout must be a number of seconds, not {timeout}; 0 tries once, and None waits for ever"
        )
    return math.inf if timeout is None else seconds("timeout", timeout, most=math.inf)


def count(what: str, value: int, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an integer, not {shown(value)}")
    if not least <= value <= most:
        raise ValueError(f"{what} must be from {least:,} to {most:,}, not {shown(value)}")
    return value


def milliseconds(duration: float) -> bytes:
    return b"%d" % math.ceil(duration * 1000)


def usable(ttl: float) -> float:
    """How much of a ttl a holder may count on: less 1% for drift, and some time to be told in."""
    return ttl * 0.99 - min(ttl * 0.1, 0.05)


def covering(duration: float) -> float:
    """A ttl whose usable part is at least `duration`."""
    return (duration + 0.051) / 0.99


class Options:
    """Checked options. They never change, so locks and leases share them."""

    __slots__ = (
        "cancel_on_lost", "confirm_release", "grain", "label", "max_hold", "min_hold", "mode", "on_lost",
        "outage", "reentrant", "renew", "reply_timeout", "takeover", "timeout", "ttl", "ttl_ms", "usable",
    )  # fmt: skip

    def __init__(
        self,
        default_ttl: float,
        limit: int | None = None,
        /,
        *,
        ttl: Duration | None = None,
        timeout: Duration | None = None,
        renew: bool = True,
        reentrant: bool = False,
        shared: bool = False,
        min_hold: Duration | None = None,
        max_hold: Duration | None = None,
        takeover: Duration | None = None,
        label: str | None = None,
        on_lost: Callable[[Any], object] | None = None,
        cancel_on_lost: bool = True,
        confirm_release: bool | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise mistakes.unknown(unknown, mistakes.OPTIONS, "a lock")
        if not type(renew) is type(reentrant) is type(shared) is type(cancel_on_lost) is bool:
            raise TypeError("renew, reentrant, shared and cancel_on_lost must be True or False")
        if confirm_release is not None and type(confirm_release) is not bool:
            raise TypeError("confirm_release must be True or False")
        if on_lost is not None and not callable(on_lost):
            raise TypeError(f"on_lost must be a function that takes the lease, not {shown(on_lost)}")
        self.mode = b"%d" % limit if limit else READER if shared else EXCLUSIVE
        self.timeout = timeout_seconds(timeout)
        self.renew, self.reentrant = renew, reentrant
        self.on_lost, self.cancel_on_lost = on_lost, cancel_on_lost
        self.confirm_release = confirm_release  # None: as its client does
        self.label = b"" if label is None else _label(label)
        self.min_hold = 0.0 if min_hold is None else seconds("min_hold", min_hold)
        self.ttl = default_ttl if ttl is None else seconds("ttl", ttl, SHORTEST_TTL)
        self.takeover = 0.0 if takeover is None else seconds("takeover", takeover, SHORTEST_TAKEOVER)
        self.max_hold = math.inf
        if max_hold is not None:
            self.max_hold = seconds("max_hold", max_hold, SHORTEST_TTL)
            self.ttl = min(self.ttl, covering(self.max_hold))
        self.ttl_ms = milliseconds(self.ttl)
        self.outage = self.ttl  # for how long an acquisition retries when Redis is down
        self.usable = usable(self.ttl)
        self.grain = 2.0 ** math.frexp(self.ttl / 60)[1]  # renewal times are rounded to this
        # A short lease must give up on a silent connection while there is time to renew on another.
        self.reply_timeout = min(max(self.ttl / 4, 0.25), REPLY_TIMEOUT)


def _label(label: str) -> bytes:
    if not isinstance(label, str):
        raise TypeError(f"label must be a string, not {shown(label)}")
    encoded = label[: LONGEST_LABEL + 1].encode(errors="backslashreplace")
    if len(encoded) > LONGEST_LABEL:
        raise ValueError(f"label is too long; the limit is {LONGEST_LABEL:,} bytes")
    return encoded
