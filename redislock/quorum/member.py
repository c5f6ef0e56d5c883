"""One node of a quorum, and what it may still hold after it has failed."""

from __future__ import annotations

from collections import deque

from ..core.calls import Failure
from ..core.clock import now
from ..core.engine import Engine
from ..core.holds import ENDED, Hold
from ..core.options import PATIENCE
from ..core.router import Router
from ..core.runtime import Steps, sleep
from ..core.scripts import RELEASE
from ..core.settings import Target

MOST_IN_DOUBT = 1000  # older grants are left to expire


class Member(Router):
    def __init__(self, engine: Engine, target: Target) -> None:
        super().__init__(engine.runtime, target, 0, engine)
        self.identified = False
        self.owed = 0
        self.failure: Failure | None = None  # its latest, until it answers again
        self.asked_for: deque[Hold] = deque(maxlen=MOST_IN_DOUBT)
        self._in_doubt: list[Hold] = []
        self._sweeping = False

    def note(self, failure: Failure | None) -> None:
        self.failure = failure
        if failure:  # it may have missed the release of anything that it was asked for lately
            self._in_doubt = [*self._in_doubt, *self.asked_for][-MOST_IN_DOUBT:]
            self.asked_for.clear()
            if self._in_doubt and not self._sweeping:
                self._sweeping = True
                self.topology.runtime.spawn(self._sweep())

    def _sweep(self) -> Steps[None]:
        """Removes what a node still holds when it comes back, for as long as that could be anything."""
        began = now()
        while self._in_doubt and not self.topology.closed:
            yield sleep(0.25)
            ended = [hold for hold in self._in_doubt if hold.state == ENDED]
            commands = [(hold.place.slot, hold.release()) for hold in ended]
            # One alone first, so that a node which is still away is not sent them all.
            replies, _ = yield from self.request_all(RELEASE, commands[:1], 0, PATIENCE)
            if replies and type(replies[0]) is int:
                replies, _ = yield from self.request_all(RELEASE, commands, 0, PATIENCE)
            swept = {hold for hold, reply in zip(ended, replies, strict=False) if type(reply) is int}
            swept.update(hold for hold in ended if now() > max(began, hold.deadline) + hold.options.ttl)
            self._in_doubt = [hold for hold in self._in_doubt if hold not in swept]
        self._sweeping = False
