"""Whether a server may have been replaced by one of its replicas.

A write counts once every replica has it, so that any of them can be promoted. A replica that is silent or
gone may be the primary by now, on the far side of a partition. That puts this server in doubt. Its writes
then count only while a majority of the Sentinels, or of the cluster's primaries, vouches for it.
"""

from . import info

SILENT_AFTER = 3  # whole seconds; a replica reports every second
CATCH_UP_WITHIN = 1.5
VOUCH_LASTS = 1.0


class Replicas:
    def __init__(self) -> None:
        self.known = 0  # those that must acknowledge, unless a majority vouches
        self.answering = 0  # those that still do
        self.attached = 0  # those that have the data and are connected, even if silent
        self.doubted_since = 0.0
        self.vouched_until = 0.0
        self._mark, self._marked_at = 0, 0.0  # an offset that all must reach for the doubt to end
        self._present: set[bytes] = set()  # the addresses of the attached
        self._seen: set[bytes] = set()  # and of those that have left, until they are accounted for
        self._synced, self._connected = -1, 0  # at the last look: how many have ever attached, and are now

    def is_doubted(self, now: float) -> bool:
        return self.doubted_since > 0 and now >= self.vouched_until

    def expect(self, count: int) -> None:
        """Someone else knows of this many."""
        self.known = max(self.known, count)
        if not self.doubted_since:
            self.answering = self.known

    def acknowledged(self, count: int, demanded: int, now: float) -> None:
        """The reply to a WAIT."""
        if count < demanded:
            self._doubt(count, now)
        elif count >= self.known:
            self.doubted_since, self.answering = 0.0, self.known

    def reported(self, report: bytes, now: float) -> None:
        """The reply to INFO."""
        online, written = info.replicas(report), info.number(report, b"master_repl_offset")
        # One that is still loading its copy is online, but has acknowledged nothing.
        loaded = [address for address, offset, _ in online if offset or not written]
        self.attached, self._present = len(loaded), set(loaded)
        self._seen |= self._present  # a newcomer does not stand in for one that has left
        self.expect(max(self.attached, len(self._seen)))
        fresh = [offset for _, offset, lag in online if lag < SILENT_AFTER]
        if len(fresh) < self.answering:
            self._doubt(len(fresh), now)
        if self.doubted_since:
            caught_up = sum(offset >= self._mark for offset in fresh) if self._marked_at else 0
            if self._marked_at and caught_up >= self.known:
                self.doubted_since, self.answering = 0.0, self.known
                return
            self.answering = max(self.answering, caught_up)
            if now > self._marked_at + CATCH_UP_WITHIN:
                self._mark, self._marked_at = written, now

    def look_for_visitors(self, report: bytes, can_ask: bool, now: float) -> None:
        """A replica may have come, been promoted and left since the last look, however long ago that was."""
        synced = info.number(report, b"sync_full") + info.number(report, b"sync_partial_ok")
        connected = info.number(report, b"connected_slaves")
        has_missed_one = 0 <= self._synced < synced - max(0, connected - self._connected)
        self._synced, self._connected = synced, connected
        # A replica that only reconnects looks the same, and must not cost a plain URL its long pause.
        if has_missed_one and (can_ask or not connected):
            self.known = max(self.known, self.attached + 1)
            self._doubt(self.attached, now)

    def _doubt(self, answering: int, now: float) -> None:
        if answering < self.answering or not self.doubted_since:
            self.doubted_since, self.vouched_until, self._marked_at = now, 0.0, 0.0
            self.answering = min(answering, self.answering)

    def vouched(self, since: float, replicas_up: int, asked_at: float, now: float) -> None:
        """A majority has heard from the server after `since`, and sees that many of its replicas."""
        if since == self.doubted_since:
            self.vouched_until = max(asked_at + VOUCH_LASTS, now + VOUCH_LASTS / 2)
            if replicas_up <= self.attached < self.known:
                self.settle_for(self.attached)

    def settle_for(self, count: int) -> None:
        """The rest are accounted for."""
        self.known, self._seen = count, set(self._present)
        if self.answering >= count:
            self.doubted_since, self.answering = 0.0, count
