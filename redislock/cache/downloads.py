"""Callers who read one large value at the same time share a download.

A read that is under way may have missed an invalidation which ended before a later caller began. So those
callers wait for it to end, and then share the next.
"""

from collections.abc import Hashable

from ..runtime import Steps, Wakeup, now
from ..transport import Failure
from .entries import Found

LARGE = 32 * 1024  # below this, waiting a turn costs more than it saves
MOST_REMEMBERED = 10_000
LONGEST_WAIT = 30.0  # for a reader that an interruption has kept from ending its download
Outcome = tuple[Found | Failure | None]


class Download:
    __slots__ = ("followers", "outcome")

    def __init__(self) -> None:
        self.followers: list[Wakeup] = []
        self.outcome: Outcome | None = None  # None if its reader left


class Downloads:
    """A lane is a key, and how it is read."""

    def __init__(self) -> None:
        self.under_way: dict[Hashable, Download] = {}
        self._small: set[Hashable] = set()

    def share(self, lane: Hashable) -> Steps[Outcome | None]:
        """None if the caller must read for itself."""
        earlier = self.under_way[lane]
        while lane not in self._small and (download := self.under_way.get(lane)):
            download.followers.append(ended := Wakeup())
            yield ended.until(now() + LONGEST_WAIT)
            if download.outcome and download is not earlier:
                return download.outcome
            if self.under_way.get(lane) is download:
                del self.under_way[lane]
        return None

    def end(self, lane: Hashable, download: Download) -> None:
        if self.under_way.get(lane) is download:
            del self.under_way[lane]
        found = download.outcome and download.outcome[0]
        if type(found) is Found and len(found.entry) >= LARGE:
            self._small.discard(lane)
        elif download.followers and type(found) is Found:
            if len(self._small) >= MOST_REMEMBERED:
                self._small.clear()
            self._small.add(lane)
        for follower in download.followers:
            follower.set()
