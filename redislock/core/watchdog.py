"""Renews leases in batches, and declares them lost when their deadline comes first.

Holds that fall due at about the same time share an alarm, so that taking and releasing a lock
costs two set operations and wakes nobody.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .calls import Failure
from .clock import now
from .holds import HELD, Hold
from .options import covering, milliseconds, usable
from .runtime import Steps, log
from .scripts import EXTEND

if TYPE_CHECKING:
    from .engine import Engine

BATCH = 500
GONE = "its key is gone from Redis (forced, deleted, evicted, or lost in a restart)"


class Watchdog:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._alarms: dict[float, set[Hold]] = {}

    def watch(self, hold: Hold) -> None:
        """Plans the next look for when a third of the ttl has gone."""
        options = hold.options
        due = hold.deadline - options.usable + options.ttl / 3
        self._set_alarm(hold, due - due % options.grain)

    def forget(self, hold: Hold) -> None:
        if hold.alarm is not None:
            hold.alarm.discard(hold)
            hold.alarm = None

    def _set_alarm(self, hold: Hold, when: float) -> None:
        if hold.alarm is not None:
            hold.alarm.discard(hold)
        alarm = self._alarms.get(when)
        if alarm is None:
            alarm = self._alarms[when] = set()
            self.engine.runtime.call_at(when, lambda: self._ring(when))
        alarm.add(hold)
        hold.alarm = alarm

    def _ring(self, when: float) -> None:
        due, moment = [], now()
        for hold in list(self._alarms.pop(when)):
            hold.alarm = None
            if moment >= hold.deadline:
                self.engine.expire(hold)
            elif hold.renews and hold.deadline < hold.ends:
                due.append(hold)
            else:
                self._set_alarm(hold, hold.deadline)
        self.renew(due)

    def renew(self, holds: Iterable[Hold]) -> None:
        """Renews these now; those that do not renew are only checked. One node never waits for another."""
        by_node = defaultdict(list)
        node_for = self.engine.router.topology.node_for
        for hold in holds:
            self.forget(hold)
            by_node[node_for(hold.place.slot)].append(hold)
        for node, group in by_node.items():
            if node:
                node.listener.wake()  # after a failover this is a node that we have not heard from
            for start in range(0, len(group), BATCH):
                self.engine.runtime.spawn(self._renew(group[start : start + BATCH]))

    def _renew(self, holds: list[Hold]) -> Steps[None]:
        runtime = self.engine.runtime
        guard = runtime.call_at(min([hold.deadline for hold in holds]), lambda: self._await_deadlines(holds))
        failure = yield from self.prolong(holds, None, until=0)
        runtime.cancel(guard)
        if failure:
            log.debug("renewal failed and will be retried: %s", failure.message)
            moment = now()
            for hold in holds:
                if hold.state == HELD and (
                    hold.alarm is None or hold.alarm is self._alarms.get(hold.deadline)
                ):
                    grain = min(hold.options.grain, 0.25)
                    self._set_alarm(hold, min(moment - moment % grain + 2 * grain, hold.deadline))

    def _await_deadlines(self, holds: list[Hold]) -> None:
        for hold in holds:
            if hold.state == HELD and hold.alarm is None:
                self._set_alarm(hold, hold.deadline)

    def prolong(self, holds: list[Hold], ttl: float | None, until: float) -> Steps[Failure | None]:
        """Makes holds last `ttl` from now, or their own ttl. Returns a failure if any is left unknown."""
        engine, asked_at = self.engine, now()
        for hold in holds:
            if asked_at >= hold.deadline:
                engine.expire(hold)
        holds = [hold for hold in holds if hold.state == HELD]
        commands, deadlines = [], []
        for hold in holds:
            options = hold.options
            if ttl is None and hold.renews and asked_at + options.usable < hold.ends:
                ttl_ms, deadline = options.ttl_ms, asked_at + options.usable
            else:
                wanted = options.ttl * hold.renews if ttl is None else ttl
                wanted = min(wanted, covering(hold.ends - asked_at))
                ttl_ms, deadline = milliseconds(wanted), min(asked_at + usable(wanted), hold.ends)
            commands.append((hold.place.slot, hold.extension(ttl_ms)))
            deadlines.append(deadline)
        patience = min([hold.options.patience for hold in holds], default=0)
        replies, _ = yield from engine.router.request_all(EXTEND, commands, until, patience, durable=True)

        failure, moment = None, now()
        for hold, reply, deadline in zip(holds, replies, deadlines, strict=True):
            if hold.state != HELD:
                continue
            if moment >= hold.deadline:
                engine.expire(hold)
            elif reply == 1:
                if deadline > hold.deadline:
                    hold.deadline = deadline
                    engine.counts.renewed += 1
                self.watch(hold)
            elif reply == 0:
                engine.lose(hold, GONE)
            else:
                failure = reply
        return failure
