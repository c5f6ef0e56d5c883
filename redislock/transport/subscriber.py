"""One connection on which a node pushes messages to this client.

Pushes only make things quick. Whenever one may have been missed, the owner is told to ask again.
"""

from collections.abc import Sequence
from typing import Protocol

from ..runtime import Steps, Timer, now
from .endpoints import Endpoint, Wire
from .failures import Failure
from .resp import Reply, pack
from .site import Site

QUIET_TOO_LONG = 3.0


class Host(Protocol):
    """The node that a subscriber leads to."""

    site: Site
    endpoint: Endpoint

    def ask(self, *words: bytes) -> Steps[Reply]: ...
    def any_slot(self) -> int | None: ...
    def redirected(self, failure: Failure) -> None: ...
    def recheck(self) -> None: ...
    def drop_if_idle(self) -> None: ...


class Subscriber:
    def __init__(self, host: Host) -> None:
        self._host, self._site = host, host.site
        self.address: bytes | None = None  # "PUBLISH <channel>": how a script reaches the owner, once it can
        self.channels: set[bytes] = set()  # those that the server has confirmed
        self.dormant = True  # not wanted so far, or given up while nobody needed it
        self.wire: Wire | None = None
        self.queue: list[tuple[bytes, bytes]] = []
        self._unconfirmed: list[tuple[bytes, bytes]] = []
        self._retry: Timer | None = None
        self._delay = self._heard_at = 0.0
        self._closed = False
        self._has_shard_channels = True

    def start(self) -> None:
        self.dormant = False
        if self._closed or self.wire:
            return
        owner, slot = self._site.owner, self._host.any_slot()
        self.queue = [(b"SUBSCRIBE", channel) for channel in (*self._site.listeners, owner.channel)]
        if slot is not None and self._has_shard_channels:
            # PUBLISH would cross the whole cluster bus. Any slot of this node keeps a push local.
            self.queue.append((b"SSUBSCRIBE", owner.shard_channel(slot)))
        self._unconfirmed, self._heard_at = [], now()
        self.wire = self._site.network.connect(self._host.endpoint, self, listens=True)

    def send(self, command: bytes, channel: bytes) -> None:
        """Changes a subscription on the open connection."""
        self.channels.discard(channel)
        if self.wire:
            self.queue.append((command, channel))
            if self.address:  # a wire sends what waits after each message, so we send ourselves one
                self._site.runtime.spawn(self._ping())

    def connected(self) -> None:
        assert self.wire
        self.wire.flush()

    def take(self) -> tuple[bytes, int]:
        commands, self.queue = self.queue, []
        self._unconfirmed += commands
        return b"".join(map(pack, commands)), 0

    def received(self, replies: Sequence[Reply]) -> None:
        self._heard_at, wire = now(), self.wire
        for reply in replies:
            if self.wire is not wire:
                return
            if isinstance(reply, Failure):
                self._refused(reply)
            elif reply[0] in (b"message", b"smessage"):
                for listener in self._site.listeners.get(reply[1], [self._site.owner]) if reply[2] else ():
                    listener.pushed(reply[2])
            elif reply[0] == b"sunsubscribe":  # the slot has moved
                self.restart()
            elif self._unconfirmed:
                self._confirmed(*self._unconfirmed.pop(0))

    def _confirmed(self, command: bytes, channel: bytes) -> None:
        if command == b"UNSUBSCRIBE":
            self.channels.discard(channel)
            return
        self.channels.add(channel)
        sharded, own = command == b"SSUBSCRIBE", channel == self._site.owner.channel
        if sharded or (own and all(later != b"SSUBSCRIBE" for later, _ in self._unconfirmed)):
            self._delay, self.address = 0.0, (b"SPUBLISH " if sharded else b"PUBLISH ") + channel
            self._host.recheck()

    def _refused(self, failure: Failure) -> None:
        if failure.unsupported and self._unconfirmed and self._unconfirmed[0][0] == b"SUBSCRIBE":
            self._give_up("SUBSCRIBE", failure)
            return
        if failure.unsupported:  # Redis 6.2
            self._has_shard_channels = False
        elif failure.code == "MOVED":
            self._host.redirected(failure)
        self.restart()

    def failed(self, _failure: Failure) -> None:
        was_listening = self.address
        self.restart()
        if was_listening:
            self._host.drop_if_idle()
            self._host.recheck()

    def restart(self) -> None:
        if self.wire:
            self._disconnect()
            self._retry = self._site.runtime.call_at(now() + self._delay, self._resume)
            self._delay = min(self._delay * 2 + 0.02, 0.5)

    def _resume(self) -> None:
        self.dormant = True
        if self._site.needs_pushes:
            self.start()

    def check(self) -> None:
        """Called every second. A connection that only receives cannot tell silence from a dead link."""
        quiet = now() - self._heard_at
        if not self.wire or not self._site.needs_pushes:
            self._heard_at = max(self._heard_at, now() - QUIET_TOO_LONG)
        elif quiet > QUIET_TOO_LONG + 2:
            self.restart()
        elif quiet > QUIET_TOO_LONG and self.address:
            self._site.runtime.spawn(self._ping())

    def _ping(self) -> Steps[None]:
        assert self.address
        reply = yield from self._host.ask(*self.address.split(b" ", 1), b"")
        if isinstance(reply, Failure) and reply.unsupported:
            self._give_up("PUBLISH", reply)

    def _give_up(self, command: str, failure: Failure) -> None:
        self._site.log_once(command, failure, "waiters poll instead")
        was_listening = self.address
        self.close()
        if was_listening:
            self._host.recheck()

    def _disconnect(self) -> None:
        wire, self.wire, self.address, self.channels = self.wire, None, None, set()
        if wire:
            wire.close()
            for listeners in self._site.listeners.values():
                for listener in listeners:
                    listener.disconnected()

    def close(self) -> None:
        self._closed, self.dormant = True, False
        self._site.runtime.cancel(self._retry)
        self._disconnect()
