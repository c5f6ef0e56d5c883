"""One connection on which a node pushes messages to this client.

Pushes only make things quick. Whenever one may have been missed, the owner is told to ask again.
"""

import re
from collections.abc import Sequence
from typing import Protocol

from ..runtime import Steps, Timer, now
from .endpoints import Endpoint, Wire
from .exchange import Exchange
from .failures import REFUSED, Failure
from .pool import Pool
from .requests import REPLY_TIMEOUT, SLOTS
from .resp import Reply, pack
from .site import Site
from .timing import HOPELESS, LONGEST_PARDON, pardon

QUIET_TOO_LONG = 3.0
ECHO = b"echo %d %d"  # a slot, and our time in ms
_ECHO = re.compile(rb"echo (\d+) (\d+)")
PROBED_SLOTS = range(0, SLOTS, SLOTS // 32)
PROBE_EVERY = 30.0  # a service can grow from one shard to several
_PROBE = b"return redis.call('PUBLISH', ARGV[1], '')"
_SPLIT = Failure(REFUSED, "it is one address over several shards")


class Host(Protocol):
    """The node that a subscriber leads to."""

    site: Site
    endpoint: Endpoint
    pools: list[Pool]

    def ask(self, *words: bytes) -> Steps[Reply]: ...
    def send(self, exchange: Exchange) -> Exchange: ...
    def serves_every_slot(self) -> bool: ...
    def any_slot(self) -> int | None: ...
    def redirected(self, failure: Failure) -> None: ...
    def recheck(self) -> None: ...
    def disrupted(self, broken: bool) -> None: ...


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
        self._delay = self.heard_at = self._probed_at = self._pardoned = 0.0
        self.echoes: dict[int, float] = {}  # by slot: when we sent the latest that came by way of its primary
        self._timing = host.pools[0].timing
        self.is_closed = self._is_connected = False
        self._has_shard_channels = True

    def start(self) -> None:
        self._site.runtime.soon(self._connect)
        self.dormant = False

    def _connect(self) -> None:
        if self.is_closed or self.wire:
            return
        owner, slot = self._site.owner, self._host.any_slot()
        self.queue = [(b"SUBSCRIBE", channel) for channel in (*self._site.listeners, owner.channel)]
        if slot is not None and self._has_shard_channels:
            # PUBLISH would cross the whole cluster bus. Any slot of this node keeps a push local.
            self.queue.append((b"SSUBSCRIBE", owner.shard_channel(slot)))
        self._unconfirmed, self.heard_at = [], now()
        self._is_connected = False
        self.wire = self._site.network.connect(self._host.endpoint, self, self._timing.step, listens=True)

    def send(self, command: bytes, channel: bytes) -> None:
        """Changes a subscription on the open connection."""
        self.channels.discard(channel)
        if self.wire:
            self.queue.append((command, channel))
            if self.address:  # a wire sends what waits after each message, so we send ourselves one
                self._site.runtime.spawn(self._ping())

    def connected(self) -> None:
        assert self.wire
        self._is_connected, self.heard_at = True, now()
        self.wire.flush()

    def hearing(self) -> None:
        self.heard_at = now()

    def take(self) -> tuple[bytes, int]:
        commands, self.queue = self.queue, []
        self._unconfirmed += commands
        return b"".join(map(pack, commands)), 0

    def received(self, replies: Sequence[Reply]) -> None:
        self.heard_at, self._pardoned, wire = now(), 0.0, self.wire
        for reply in replies:
            if self.wire is not wire:
                return
            if isinstance(reply, Failure):
                self._refused(reply)
            elif (
                reply[0] == b"message"
                and reply[1] == self._site.owner.channel
                and (echo := _ECHO.fullmatch(reply[2]))
            ):
                self.echoes[int(echo[1])] = int(echo[2]) / 1000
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
            address = (b"SPUBLISH " if sharded else b"PUBLISH ") + channel
            if self._host.serves_every_slot():
                self._site.runtime.spawn(self._probe(address))
            else:
                self._listen_at(address)

    def _listen_at(self, address: bytes) -> None:
        self._delay, self.address = 0.0, address
        self._host.recheck()

    def _probe(self, address: bytes) -> Steps[None]:
        """A service may show several shards as one. What a script publishes there stays on its own shard."""
        self._probed_at, wire, owner = now(), self.wire, self._site.owner
        probes = [pack((b"EVAL", _PROBE, b"1", owner.shard_channel(s), owner.channel)) for s in PROBED_SLOTS]
        hearers = yield self._host.send(Exchange(b"".join(probes), count=len(probes)))
        if self.wire is not wire:
            return
        if type(hearers) is list and 0 in hearers:
            self._give_up("pushes", _SPLIT)
        elif not self.address:
            self.restart() if isinstance(hearers, Failure) else self._listen_at(address)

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
            self._host.disrupted(broken=True)

    def restart(self) -> None:
        if self.wire:
            self._site.runtime.cancel(self._retry)
            self._retry = self._site.runtime.call_at(now() + self._delay, self._resume)
            self._disconnect()
            self._delay = min(self._delay * 2 + 0.02, 0.5)

    def _resume(self) -> None:
        self._disconnect()  # in case that was interrupted
        self.dormant = True
        if self._site.needs_pushes:
            self.start()

    def check(self, lateness: float) -> None:
        """Called every second. A connection that only receives cannot tell silence from a dead link."""
        if not self._site.listeners:  # for those, silence must end in time, whatever its cause
            self._pardoned = min(self._pardoned + pardon(lateness), LONGEST_PARDON)
        quiet = now() - self.heard_at - self._pardoned
        if not self.wire or not self._site.needs_pushes:
            self.heard_at = max(self.heard_at, now() - QUIET_TOO_LONG)
        elif quiet > (
            QUIET_TOO_LONG + 1 + self._timing.for_reply(REPLY_TIMEOUT) if self._is_connected else HOPELESS
        ):
            self.restart()
        elif self.address and self._probed_at and now() > self._probed_at + PROBE_EVERY:
            self._site.runtime.spawn(self._probe(self.address))
        elif quiet > QUIET_TOO_LONG and self.address:
            self._site.runtime.spawn(self._ping())

    def _ping(self) -> Steps[None]:
        if not self.address:  # it has ended since this was spawned
            return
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
        self.address, self.channels = None, set()
        if self.wire:
            self._site.owner.disconnected()
            self.wire.close()
            self._site.tell_listeners_of_gap()
            self.wire = None

    def close(self) -> None:
        self.is_closed, self.dormant = True, False
        self._site.runtime.cancel(self._retry)
        self._disconnect()
