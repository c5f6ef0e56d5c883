"""One subscriber connection, on which a node pushes grants and losses to this client.

Pushes only make things quick. Whenever one may have been missed, the client asks again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .calls import Call, Failure, pack
from .clock import now
from .runtime import Steps, Timer, Wire

if TYPE_CHECKING:
    from .node import Node

POLL = b"POLL "
QUIET_TOO_LONG = 3.0


class Listener:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.audience = node.topology.audience
        self.address = POLL  # "<via> <channel>": how a script reaches this client's waiters
        self.dormant = True  # not wanted so far, or given up while nobody needed it
        self.wire: Wire | None = None
        self._retry: Timer | None = None
        self._delay = 0.0
        self._closed = False
        self._has_shard_channels = True
        self._unconfirmed: list[tuple[bytes, bytes]] = []
        self.queue = b""
        self._heard_at = 0.0

    def wake(self) -> None:
        if self.dormant:
            self.start()

    def start(self) -> None:
        self.dormant = False
        if self._closed or self.wire:
            return
        topology = self.node.topology
        self._unconfirmed = [(b"SUBSCRIBE", channel) for channel in self.audience.channels]
        slot = topology.slot_on(self.node)
        if slot is not None and self._has_shard_channels:
            # PUBLISH would cross the whole cluster bus. Any slot of this node keeps a push local.
            self._unconfirmed.append((b"SSUBSCRIBE", self.audience.shard_channel(slot)))
        self.queue = b"".join(map(pack, self._unconfirmed))
        self._heard_at = now()
        self.wire = self.node.runtime.connect(self.node.endpoint, self, listens=True)

    def expect(self, alone: bool) -> Wire | None:
        """A push is awaited. Returns the wire if its only awaiter may read it."""
        if self.address is POLL or not self.wire:
            return None
        if alone:
            return self.wire
        self.wire.flush()
        return None

    def connected(self) -> None:
        assert self.wire
        self.wire.flush()

    def take(self) -> tuple[bytes, int]:
        outgoing, self.queue = self.queue, b""
        return outgoing, 0

    def received(self, replies: Sequence[Any]) -> None:
        self._heard_at, wire = now(), self.wire
        for reply in replies:
            if self.wire is not wire:
                return
            if isinstance(reply, Failure):
                self._refused(reply)
            elif reply[0] in (b"message", b"smessage"):
                if reply[2]:  # an empty one is our own check
                    self.audience.pushed(reply[1], reply[2])
            elif reply[0] == b"sunsubscribe":  # the slot has moved
                self.restart()
            elif self._unconfirmed:
                self._confirmed()

    def _confirmed(self) -> None:
        command, channel = self._unconfirmed.pop(0)
        if not self._unconfirmed:
            self._delay = 0.0
            sharded = command == b"SSUBSCRIBE"
            self.address = b"SPUBLISH " + channel if sharded else b"PUBLISH " + self.audience.channels[0]
            self.audience.recheck(self.node)

    def _refused(self, failure: Failure) -> None:
        if failure.unsupported and self._unconfirmed and self._unconfirmed[0][0] == b"SUBSCRIBE":
            self.node.topology.log_once("SUBSCRIBE", failure, "waiters poll instead")
            self.close()
            return
        if failure.unsupported:  # Redis 6.2
            self._has_shard_channels = False
        elif failure.code == "MOVED":
            self.node.topology.redirect(self.node, failure)
        self.restart()

    def failed(self, _failure: Failure) -> None:
        was_listening = self.address is not POLL
        self.restart()
        if was_listening:
            self.node.drop_if_idle()
            self.audience.recheck(self.node)

    def restart(self) -> None:
        if self.wire is None:
            return
        self._disconnect()
        self._retry = self.node.runtime.call_at(now() + self._delay, self._resume)
        self._delay = min(self._delay * 2 + 0.02, 0.5)

    def _resume(self) -> None:
        self.dormant = True
        if self.audience.needs_pushes:
            self.start()

    def check(self) -> None:
        """Called every second. A connection that only receives cannot tell silence from a dead link."""
        quiet = now() - self._heard_at
        if not self.wire or not self.audience.needs_pushes:
            self._heard_at = max(self._heard_at, now() - QUIET_TOO_LONG)
        elif quiet > QUIET_TOO_LONG + 2:
            self.restart()
        elif quiet > QUIET_TOO_LONG and self.address is not POLL:
            self.node.runtime.spawn(self._ping())

    def _ping(self) -> Steps[None]:
        call = Call(pack((*self.address.split(b" ", 1), b""))).to(self.node)
        yield call
        if isinstance(call.reply, Failure) and call.reply.unsupported:
            self.node.topology.log_once("PUBLISH", call.reply, "waiters poll instead")
            self.close()
            self.audience.recheck(self.node)

    def _disconnect(self) -> None:
        wire, self.wire, self.address = self.wire, None, POLL
        if wire:
            wire.close()
            self.audience.deafened()

    def close(self) -> None:
        self._closed, self.dormant = True, False
        self.node.runtime.cancel(self._retry)
        self._disconnect()
