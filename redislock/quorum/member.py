"""One node of a quorum, and the releases that it missed while it was away."""

from collections.abc import Sequence

from ..locks.protocol import Released
from ..runtime import Steps, now, sleep
from ..transport import Failure, Request, Transport

# Past either limit, a grant is left to expire.
MOST_MISSED = 1000
CATCH_UP_FOR = 60.0


class Member:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.identified = False
        self.owed = 0
        self.failure: Failure | None = None  # its latest, until it answers again
        self.heard_at = self.asked_at = 0.0  # the latter, since when it has owed an answer
        self._missed: list[Request[Released]] = []

    def missed(self, releases: Sequence[Request[Released]], were_sent: bool) -> None:
        """Keeps these to send when the node is back. The earliest matter, and those fail last."""
        idle = not self._missed
        self._missed += releases[: max(0, MOST_MISSED * (1 + were_sent) - len(self._missed))]
        if idle and self._missed:
            self.transport.site.runtime.spawn(self._catch_up())

    def _catch_up(self) -> Steps[None]:
        gives_up_at = now() + CATCH_UP_FOR
        batch = 1  # so that a node which is still away is not sent them all
        try:
            while self._missed and not self.transport.topology.closed and now() < gives_up_at:
                if batch == 1:
                    yield sleep(0.25)
                replies = yield from self.transport.request_many(self._missed[:batch], 0)
                if any(isinstance(reply, Failure) for reply in replies):
                    batch = 1
                else:
                    del self._missed[: len(replies)]
                    batch = MOST_MISSED
        finally:
            self._missed.clear()
