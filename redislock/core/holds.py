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

from .calls import evalsha
from .keys import Place
from .options import EXCLUSIVE, Options
from .runtime import Bell
from .scripts import EXTEND

if TYPE_CHECKING:
    from .lease import BaseLease

WAITING, HELD, LOST, ENDED = range(4)


class Hold:
    __slots__ = (
        "alarm", "bell", "deadline", "ends", "fence", "leases", "mode", "options", "owner", "place",
        "push", "renews", "rests_until", "revoked", "settled", "state",
    )  # fmt: skip

    def __init__(self, owner: bytes, place: Place, options: Options, lease: BaseLease) -> None:
        self.owner, self.place, self.options, self.mode = owner, place, options, options.mode
        self.leases = [lease]  # more than one when it has been re-entered
        self.state = WAITING
        self.fence = 0
        self.deadline = 0.0  # it may be relied on until then, and the key lives longer
        self.ends = math.inf  # max_hold
        self.rests_until = 0.0  # min_hold
        self.renews = True
        self.settled = False  # Redis is known to have no trace of it
        self.alarm: set[Hold] | None = None
        self.bell = Bell()  # rung when there is news for whoever is acquiring it
        self.push: tuple[int, int] | None = None  # the fence and heartbeat of a pushed grant
        self.revoked = 0  # the fence of a grant that was forced away before we had read it

    def extension(self, ttl_ms: bytes) -> bytes:
        keys = self.place.keys
        return evalsha(EXTEND, keys[:1] if self.mode == EXCLUSIVE else keys, self.owner, ttl_ms)
