"""One node of a quorum, and the releases that it missed while it was away."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.calls import Failure
from ..core.clock import now
from ..core.engine import Engine
from ..core.options import PATIENCE
from ..core.router import Router
from ..core.runtime import Steps, sleep
from ..core.scripts import RELEASE
from ..core.settings import Target

# Past either limit, a grant is left to expire.
MOST_MISSED = 1000
CATCH_UP_FOR = 60.0


class Member(Router):
    def __init__(self, engine: Engine, target: Target) -> None:
        super().__init__(engine.runtime, target, 0, engine)
        self.identified = False
        self.owed = 0
        self.failure: Failure | None = None  # its latest, until it answers again
        self._missed: list[tuple[int, bytes]] = []

    def missed(self, releases: Sequence[tuple[int, bytes]]) -> None:
        """Keeps these to send when the node is back. The earliest matter: later grants never reached it."""
        idle = not self._missed
        self._missed += releases[: MOST_MISSED - len(self._missed)]
        if idle and self._missed:
            self.topology.runtime.spawn(self._catch_up())

    def _catch_up(self) -> Steps[None]:
        gives_up_at = now() + CATCH_UP_FOR
        batch = 1  # so that a node which is still away is not sent them all
        while self._missed and not self.topology.closed and now() < gives_up_at:
            if batch == 1:
                yield sleep(0.25)
            releases = self._missed[:batch]
            replies, _ = yield from self.request_all(RELEASE, releases, 0, PATIENCE)
            if any(isinstance(reply, Failure) for reply in replies):
                batch = 1
            else:
                del self._missed[: len(releases)]
                batch = MOST_MISSED
        self._missed.clear()
