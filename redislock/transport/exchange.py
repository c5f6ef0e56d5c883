"""One try of some packed commands on one node."""

import math

from ..runtime import Steps, Wakeup
from .requests import RAW, REPLY_TIMEOUT, Kind
from .resp import Reply


class Exchange(Wakeup):
    """Its result is the reply, or with `count` a list of that many, or a Failure."""

    __slots__ = (
        "count", "followers", "is_over", "is_posted", "kind", "payload", "reply_timeout", "sent_at", "skip",
        "waits",
    )  # fmt: skip

    def __init__(
        self,
        payload: bytes,
        kind: Kind[Reply] = RAW,
        reply_timeout: float = REPLY_TIMEOUT,
        count: int = 0,
        skip: int = 0,
    ) -> None:
        self.is_set, self.deadline, self.source, self.waiter = False, math.inf, None, None
        self.payload, self.kind, self.reply_timeout, self.count = payload, kind, reply_timeout, count
        self.skip = skip  # leading replies to drop
        self.sent_at = 0.0  # until it is sent: since when it has waited for a connection
        self.waits = False  # its batch must end in a WAIT
        self.is_over = self.is_posted = False
        self.followers: tuple[Wakeup, ...] = ()

    def finish(self, result: Reply) -> None:
        """The first result stands: a reply may still come after its time limit."""
        if not self.is_over:
            self.result, self.is_set = result, True
            if self.waiter:
                self.waiter()
            for follower in self.followers:
                follower.set()
            self.is_over = True

    def outlast(self) -> Steps[None]:
        if not self.is_over:
            self.followers += (over := Wakeup(),)
            yield over
