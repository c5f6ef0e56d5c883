"""One claim on one name, from the first request until it is given back.

    WAITING -> HELD -> ENDED
       |         '---> LOST -> ENDED
       '-------------------> ENDED

States only move right. An owner string is never used again once its hold has ENDED, so an undo
that lands late can only remove what it was meant to.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .clock import now
from .keys import Place
from .options import EXCLUSIVE, Options, milliseconds
from .runtime import Bell
from .scripts import ACQUIRE, EXTEND, RELEASE

if TYPE_CHECKING:
    from .lease import BaseLease

WAITING, HELD, LOST, ENDED = range(4)

# The three commands that every lock sends. Filling in a template is five times as fast as packing.
_WORD = b"$%d\r\n%b\r\n"
_ACQUIRE = ACQUIRE.head(6, 4) + b"%b" + _WORD * 4
_EXTEND = EXTEND.head(6, 2) + b"%b" + _WORD * 2
_EXTEND_ONE_KEY = EXTEND.head(1, 2) + _WORD * 3
_RELEASE = RELEASE.head(6, 2) + b"%b" + _WORD * 2


class Hold:
    __slots__ = (
        "alarm", "bell", "deadline", "ends", "fence", "leases", "mode", "options", "owner", "place",
        "push", "renews", "rests_until", "revoked", "settled", "state", "waited",
    )  # fmt: skip

    script = ACQUIRE
    trusts_pushes = True  # a pushed grant needs no second look

    def __init__(self, owner: bytes, place: Place, options: Options, lease: BaseLease) -> None:
        self.owner, self.place, self.options, self.mode = owner, place, options, options.mode
        self.leases = [lease]  # more than one when it has been re-entered
        self.state = WAITING
        self.fence = 0
        self.deadline = 0.0  # it may be relied on until then, and the key lives longer
        self.ends = math.inf  # max_hold
        self.rests_until = 0.0  # min_hold
        self.renews = True
        self.waited = False
        self.settled = False  # Redis is known to have no trace of it
        self.alarm: set[Hold] | None = None
        self.bell = Bell()  # rung when there is news for whoever is acquiring it
        self.push: tuple[int, int] | None = None  # the fence and heartbeat of a pushed grant
        self.revoked = 0  # the fence of a grant that was forced away before we had read it

    def acquisition(self, heartbeat: bytes) -> bytes:
        owner, mode, ttl = self.owner, self.mode, self.options.ttl_ms
        return _ACQUIRE % (
            self.place.keys,
            len(owner),
            owner,
            len(mode),
            mode,
            len(ttl),
            ttl,
            len(heartbeat),
            heartbeat,
        )

    def extension(self, ttl: bytes) -> bytes:
        owner, place = self.owner, self.place
        if self.mode == EXCLUSIVE:
            return _EXTEND_ONE_KEY % (len(place.key), place.key, len(owner), owner, len(ttl), ttl)
        return _EXTEND % (place.keys, len(owner), owner, len(ttl), ttl)

    def release(self) -> bytes:
        rest = milliseconds(max(0, self.rests_until - now())) if self.rests_until else b"0"
        return _RELEASE % (self.place.keys, len(self.owner), self.owner, len(rest), rest)
