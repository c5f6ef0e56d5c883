"""Waiting for a change that is announced on a channel. A message only says "look again"."""

import math
from collections.abc import Sequence

from ..locks.line import LONGEST_POLL
from ..runtime import Wakeup, backoff, now
from ..transport import Transport


class News:
    """Call `before_look`, read the state, and then wait on `after_look`. That misses no final state.

    It is subscribed for as long as it lives. Make and use it only inside an operation.
    """

    def __init__(self, transports: Sequence[Transport], channel: bytes, slot: int) -> None:
        self._transports, self._channel, self._slot = transports, channel, slot
        self._wakeup, self._polls = Wakeup(), 0
        for transport in transports:
            transport.subscribe(channel, self)

    def pushed(self, _message: bytes) -> None:
        self._wakeup.set()

    def disconnected(self) -> None:
        self._wakeup.set()

    def tick(self) -> None:
        """A pause does no harm: each look reads the state afresh."""

    def before_look(self) -> None:
        shards = [transport.shard(self._slot) for transport in self._transports]
        heard = sum(shard.hears(self._channel) for shard in shards if shard)
        self._wakeup, self._polls = Wakeup(), 0 if heard > len(shards) / 2 else self._polls + 1

    def after_look(self, deadline: float) -> Wakeup:
        """If the look began with no subscription, no push can be counted on, and the wait is short."""
        poll_at = now() + backoff(self._polls, LONGEST_POLL) if self._polls else math.inf
        return self._wakeup.until(min(deadline, poll_at))
