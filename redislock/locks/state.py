"""Every change to a claim or a lease. Nothing here reads a clock or waits: each transition is given the time.

A `Claim` is one attempt on one name, from its first request until it is given back:

    WAITING --accept--> HELD --lose--> LOST
       '-----------------'--------------'--end--> ENDED

- States only move right, and an owner string is never used again. So an undo that lands late can only
  remove what it was meant to.
- A claim is relied on only until its `deadline`. That starts before Redis's expiry does, and is shorter.
- Only what Redis confirmed before the deadline moves it later.

A `LeaseState` is what one caller holds: a claim on each of its names. Re-entry shares a claim among leases.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

from ..errors import LockLost
from ..runtime import Wakeup
from ..transport import Failure, Grace, Request
from . import protocol
from .keys import LockKeys
from .options import Options, covering, milliseconds, usable
from .protocol import Granted, Push, Released
from .sites import UNKNOWN, Site, where

WAITING, HELD, LOST, ENDED = range(4)
RECONNECT_SHARE = 2 / 3  # of `takeover`. The rest is for learning of the gap, and for stopping.
GONE = "its key is gone from Redis (forced, deleted, evicted, or lost in a restart)"


class Claim:
    __slots__ = (
        "_cutoff", "_hold_ends", "_on_end", "_pushed", "_renew_at", "_renews", "_rests_until", "_wakeup",
        "deadline", "fence", "has_news", "keys", "leases", "mode", "options", "owner", "paid_until",
        "revoked", "settled", "state", "waited",
    )  # fmt: skip

    def __init__(
        self, owner: bytes, keys: LockKeys, options: Options, on_end: Callable[[Claim], None]
    ) -> None:
        self.owner, self.keys, self.options, self.mode = owner, keys, options, options.mode
        self.state, self._on_end = WAITING, on_end
        self.leases: list[LeaseState] = []
        self.fence = 0
        self.deadline = self.paid_until = self._renew_at = 0.0
        self._cutoff = math.inf  # the deadline is the earlier of this and `paid_until`
        self._renews, self._hold_ends, self._rests_until = True, math.inf, 0.0  # renew, max_hold, min_hold
        self.waited = False
        self.settled = False  # Redis is known to have no trace of it
        self.has_news = False  # whoever is acquiring it should look again
        self._wakeup: Wakeup | None = None
        self._pushed: Push | None = None
        self.revoked = 0  # the fence of a grant that was forced away before we had read it

    def join_queue(self) -> None:
        self.waited = True

    def hear(self, push: Push) -> None:
        """A push, while it is WAITING."""
        if push.kind == b"grant":
            self._pushed = push
        elif push.kind == b"lost":
            self.revoked = max(self.revoked, push.fence)
        self.wake()

    def wake(self) -> None:
        self.has_news = True
        if self._wakeup:
            self._wakeup.set()

    def news(self) -> Wakeup:
        self._wakeup = Wakeup()
        self._wakeup.is_set = self.has_news
        return self._wakeup

    def pushed_grant(self, beat: int, asked_at: float) -> Granted | None:
        """A pushed grant lasts from the heartbeat that it answers, so one for an older beat is of no use."""
        push, self._pushed, self._wakeup, self.has_news = self._pushed, None, None, False
        return Granted(push.fence, asked_at) if push and push.beat == beat else None

    def accept(self, grant: Granted, now: float) -> bool:
        """Starts to hold, unless the grant has been revoked or was read too late to be of use."""
        life = self.options.usable
        if self.state != WAITING or grant.fence <= self.revoked or now - grant.asked_at > life * 2 / 3:
            return False
        self.state, self.fence = HELD, grant.fence
        self._move_deadline(grant.asked_at + life)
        return True

    def inherit(self, mode: bytes) -> None:
        """An adopted claim has the mode of its ticket."""
        self.mode = mode

    def start_limits(self, now: float) -> None:
        options = self.options
        self._renews, self._hold_ends = options.renew, now + options.max_hold
        self._rests_until = now + options.min_hold
        self._move_deadline(min(self.paid_until, self._hold_ends))

    def _move_deadline(self, deadline: float) -> None:
        options = self.options
        due = deadline - options.usable + options.ttl / 3
        self.paid_until = deadline
        self.deadline = deadline if deadline < self._cutoff else self._cutoff
        self._renew_at = (
            due - due % options.grain if self._renews and deadline < self._hold_ends else math.inf
        )

    def cut_off(self, now: float) -> None:
        """With `takeover`: Redis may be counting the time for which its subscription has been gone."""
        self._cutoff = min(self._cutoff, now + self.options.takeover * RECONNECT_SHARE)
        self.deadline = min(self.deadline, self._cutoff)

    def reconnected(self, now: float) -> None:
        """Redis has stopped that count."""
        if now < self.deadline:
            self._cutoff, self.deadline = math.inf, self.paid_until

    def age(self, passed: float, now: float) -> None:
        """For a test: as if that time had passed, with every renewal made."""
        until = self.paid_until - passed
        self._hold_ends -= passed
        self._rests_until -= passed
        if self._renews:
            until = max(until, min(self.paid_until, now + self.options.usable))
        self._move_deadline(min(until, self._hold_ends))

    @property
    def is_endless(self) -> bool:
        """Whether only a release or a fault can end it."""
        return self._renews and self._hold_ends == math.inf

    def rest(self, now: float) -> float:
        """What is left of its min_hold."""
        return self._rests_until - now

    # The three methods that renewal sees.

    def schedule(self, now: float) -> tuple[float, float] | None:
        if now >= self.deadline:
            self.expire(now)
        return (self._renew_at, self.deadline) if self.state == HELD else None

    def renewal(
        self, now: float, ttl: float | None = None, grace: Grace | None = None
    ) -> tuple[Request[bool], float]:
        options = self.options
        if ttl is None and self._renews and now + options.usable < self._hold_ends:
            ttl_ms, deadline = options.ttl_ms, now + options.usable
        else:  # with a ttl of 0, the script only checks
            wanted = min(options.ttl * self._renews if ttl is None else ttl, covering(self._hold_ends - now))
            ttl_ms, deadline = milliseconds(wanted), min(now + usable(wanted), self._hold_ends)
        rest = self.rest(now)  # Redis keeps the key for that long, but the lease counts on none of it
        if grace and self.leases:  # a cache's load has none: an invalidation may have voided it
            life = max(covering(max(deadline, self.paid_until) - now), rest)
            return protocol.restore(self.keys, self.owner, self.mode, self.fence, life, grace), deadline
        if rest * 1000 > int(ttl_ms):
            ttl_ms = milliseconds(rest)
        return protocol.extend(self.keys, self.owner, self.mode, ttl_ms, options.reply_timeout), deadline

    def renewed(self, reply: bool | Failure, deadline: float, now: float) -> bool:
        self.expire(now)
        if self.state != HELD:
            return False
        if reply is False:
            self.lose(GONE)
        elif reply is True:
            deadline = min(deadline, self._hold_ends)
            moved = deadline > self.paid_until
            self._move_deadline(deadline if moved else self.paid_until)
            return moved
        else:
            grain = min(self.options.grain, 0.25)
            self._renew_at = now - now % grain + 2 * grain
        return False

    def expire(self, now: float) -> None:
        if now >= self.deadline and self.state == HELD:
            late = "it could not be renewed in time" if self._renews else "its ttl ran out"
            late = "its connection was gone for most of `takeover`" if now < self.paid_until else late
            self.lose("it reached max_hold" if self.deadline >= self._hold_ends else late)

    def lose(self, cause: str) -> None:
        if self.state == HELD:
            for lease in self.leases:  # first, so that if this is interrupted it is done again
                lease.lose(self, cause)
            self.state = LOST
            self._on_end(self)

    def disown(self) -> None:
        """In a forked child, where no callback may run."""
        self.state = LOST
        for lease in self.leases:
            lease.note_loss(self, "belongs to the parent process; take it again here")

    def end(self) -> None:
        self.state = ENDED
        self._on_end(self)

    def rest_for(self, min_hold: float, now: float) -> None:
        """For a lease that re-enters it. The first lease's min_hold already stands for any as long."""
        if min_hold > self.options.min_hold:
            self._rests_until = max(self._rests_until, now + min_hold)

    def start_rest(self, now: float) -> None:
        self._rests_until = now + self.options.min_hold

    def waive_min_hold(self) -> None:
        self._rests_until = 0.0

    def release(self, now: float) -> Request[Released]:
        rest = self._rests_until - now
        return protocol.release(self.keys, self.owner, rest, self.options.reply_timeout, self.waited)

    def settle(self, gone: bool = True) -> None:
        self.settled = gone


class Observer(Protocol):
    """The public lease."""

    def _on_wait(self, keys: LockKeys) -> None:
        """Raises if the wait could never end."""

    def _on_lost(self, claim: Claim, cause: str) -> None: ...
    def _on_left(self) -> None: ...


class LeaseState:
    __slots__ = (
        "_lost_name", "_watchers", "claims", "ended", "granted", "keys", "loss", "observer", "options",
        "site", "statement", "where",
    )  # fmt: skip

    def __init__(
        self, keys: tuple[LockKeys, ...], options: Options, observer: Observer | None = None
    ) -> None:
        self.keys, self.options, self.observer = keys, options, observer
        self.claims: list[Claim] = []
        self.granted = self.ended = False
        self.site, self.where = UNKNOWN, b""
        self.loss: str | None = None
        self._watchers: tuple[Wakeup, ...] = ()
        self.statement: Callable[[], object] | None = None  # a weak reference, dead once its block is left

    def __str__(self) -> str:
        return describe(self.keys)

    def locate(self, site: Site, task: object, is_endless: bool) -> None:
        self.site, self.where = site, where(site, task, is_endless)

    def add(self, claim: Claim) -> Claim:
        self.claims.append(claim)
        claim.leases.append(self)
        return claim

    def reenter(self, claim: Claim, now: float) -> None:
        claim.rest_for(self.options.min_hold, now)
        self.add(claim)

    def bind(self, statement: Callable[[], object] | None) -> None:
        self.statement = statement or self.statement

    @property
    def is_orphan(self) -> bool:
        """Its `with` statement has ended with no exit."""
        return self.statement is not None and self.statement() is None

    @property
    def is_left(self) -> bool:
        return self.ended or self.is_orphan

    def start_min_hold(self, now: float) -> list[Claim]:
        """Just before its grant. Returns the claims whose keys could expire before its min_hold ends."""
        min_hold, own = self.options.min_hold, [claim for claim in self.claims if claim.leases[0] is self]
        for claim in own:
            claim.start_rest(now)
        raised = [claim for claim in self.claims if min_hold > claim.options.min_hold]  # by re-entry
        return [claim for claim in own + raised if now + min_hold > claim.deadline]

    def grant(self, now: float) -> list[Claim]:
        """Starts its time limits, on the claims that it took itself. Returns those that this changes."""
        self.granted, options = True, self.options
        if options.renew and not options.min_hold and options.max_hold == math.inf:
            return []
        own = [claim for claim in self.claims if claim.leases[0] is self]
        for claim in own:
            claim.start_limits(now)
        return own

    def is_overdue(self, now: float) -> bool:
        for claim in self.claims:
            if now >= claim.deadline:
                return self.loss is None and not self.ended
        return False

    def is_lost(self, now: float) -> bool:
        """Once true, it stays true."""
        if self.is_overdue(now):
            for claim in self.claims:
                claim.expire(now)
        return self.loss is not None

    def lose(self, claim: Claim, cause: str) -> None:
        if self.loss is None:
            self.note_loss(claim, f"was lost: {cause}; treat the work done under it as unprotected")
            self._wake_watchers()
            if self.granted and self.observer:
                self.observer._on_lost(claim, cause)

    def watch(self, watcher: Wakeup) -> None:
        """It is set at a loss or the end."""
        self._watchers += (watcher,)

    def unwatch(self, watcher: Wakeup) -> None:
        self._watchers = tuple(each for each in self._watchers if each is not watcher)

    def _wake_watchers(self) -> None:
        for watcher in self._watchers:
            watcher.set()

    def note_loss(self, claim: Claim, what: str) -> None:
        self._lost_name = claim.keys.name
        self.loss = f"lock {claim.keys.name!r} {what}"

    def error(self) -> LockLost:
        return LockLost(self.loss, name=self._lost_name)

    def shed(self, keep: int) -> list[Claim]:
        """Before its grant: ends all but its first claims, to try for them again. Returns those to undo."""
        for claim in self.claims[keep:]:
            claim.end()
        if all(claim.state == HELD for claim in self.claims[:keep]):
            self.loss = None
        return [claim for claim in self.claims[keep:] if not claim.settled]

    def forget(self, keep: int) -> None:
        """Once what `shed` returned has been undone."""
        del self.claims[keep:]

    def end(self) -> list[Claim]:
        """Stops saying `held`. Returns the claims that Redis must be told about. It may be called again."""
        self.ended, self.statement, unsettled = True, None, []
        if self._watchers:
            self._wake_watchers()
        for claim in self.claims:
            if self in claim.leases:
                claim.leases.remove(self)
            if not claim.leases:
                claim.end()
                if not claim.settled:
                    unsettled.append(claim)
        return unsettled

    def finish(self) -> None:
        """Nothing more can happen to it, so the lease that it points back to can be freed at once."""
        self.observer = None


def describe(keys: tuple[LockKeys, ...]) -> str:
    return f"lock {keys[0].name!r}" + (f" and {len(keys) - 1} more" if len(keys) > 1 else "")
