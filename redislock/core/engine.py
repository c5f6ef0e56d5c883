"""A client's state in one process, and for async in one event loop: its holds, and news about them."""

from __future__ import annotations

import itertools
import os
import secrets
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from ..errors import LockUnavailable
from . import acquire, admin, release
from .clock import now
from .holds import ENDED, HELD, LOST, WAITING, Hold
from .keys import Keyspace, Place
from .node import Node
from .router import Router
from .runtime import Runtime, Steps
from .settings import Target
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .lease import BaseLease

TICK = 1.0


@dataclass(slots=True)
class Counts:
    acquired: int = 0
    waited: int = 0
    timed_out: int = 0
    unavailable: int = 0
    renewed: int = 0
    released: int = 0
    lost: int = 0


@dataclass(slots=True)
class Config:
    """What a client was given, and what its engines share."""

    targets: tuple[Target, ...]
    keyspace: Keyspace
    replicas: int | None
    counts: Counts = field(default_factory=Counts)
    dropped: bool = False  # the client has been garbage collected


class Follower(Protocol):
    """Listens to a channel of its own on the engine's subscriber connections."""

    def pushed(self, message: bytes) -> None: ...
    def deafened(self) -> None: ...


class Engine:
    def __init__(self, runtime: Runtime, config: Config) -> None:
        self.runtime, self.config = runtime, config
        self.keyspace, self.counts = config.keyspace, config.counts
        self.scope = " ".join(sorted(target.identity for target in config.targets))
        self.id = secrets.token_hex(10).encode()
        self.channels = [self.keyspace.channel(self.id)]
        self.followers: dict[bytes, WeakSet[Follower]] = {}
        self.holds: dict[bytes, Hold] = {}  # WAITING or HELD, by owner
        self.detaching: set[bytes] = set()  # owners that have ended here, but must stay in Redis
        self.router = self._make_router()
        self.watchdog = Watchdog(self)
        self.closed = False
        self.chores = 0  # releases and undos under way
        self._serial = itertools.count(1)
        self._process = b"%d %b" % (os.getpid(), b"_".join(os.fsencode(socket.gethostname()).split()))
        with runtime.mutex:
            self._tick()

    # What a quorum does differently.

    def _make_router(self) -> Router:
        return Router(self.runtime, self.config.targets[0], self.config.replicas, self)

    def require(self, feature: str) -> None:
        """Raises if this kind of client lacks the feature."""

    def take(self, lease: BaseLease, place: Place, deadline: float) -> Steps[acquire.Refusal | None]:
        return acquire.take(self, self.new_hold(lease, place), deadline)

    def read(self, places: Sequence[Place]) -> Steps[list[admin.Reading | None]]:
        return admin.read(self.router, places)

    def serves(self, node: Node, hold: Hold) -> bool:
        return self.router.topology.node_for(hold.place.slot) in (node, None)

    # The life of a hold.

    def require_open(self) -> None:
        if self.closed:
            raise LockUnavailable(f"the client for {self.config.targets[0]} is closed")

    def new_owner(self, label: bytes) -> bytes:
        return b"%b-%d %b %b" % (self.id, next(self._serial), self._process, label)

    def new_hold(self, lease: BaseLease, place: Place, kind: Callable[..., Hold] = Hold) -> Hold:
        if self.closed:
            self.require_open()
        hold = kind(self.new_owner(lease._options.label), place, lease._options, lease)
        lease._holds.append(hold)
        self.holds[hold.owner] = hold
        return hold

    def accept(self, hold: Hold, fence: int, asked_at: float) -> bool:
        """Starts to hold a grant, unless it has been revoked or was read too late to be of use."""
        usable = hold.options.usable
        if hold.state != WAITING or fence <= hold.revoked or now() - asked_at > usable * 2 / 3:
            return False
        hold.fence, hold.deadline, hold.state = fence, asked_at + usable, HELD
        self.watchdog.watch(hold)
        if hold.bell.rung:  # a push may have been missed while the reply was on its way
            self.watchdog.renew([hold])
        return True

    def expire(self, hold: Hold) -> None:
        if now() >= hold.deadline:
            reached_limit = hold.deadline >= hold.ends
            late = "it could not be renewed in time" if hold.renews else "its ttl ran out"
            self.lose(hold, "it reached max_hold" if reached_limit else late)

    def lose(self, hold: Hold, cause: str) -> None:
        if hold.state == HELD:
            self.retire(hold, LOST)
            for lease in hold.leases:
                lease._lose(hold, cause)

    def retire(self, hold: Hold, state: int = ENDED) -> None:
        hold.state = state
        self.holds.pop(hold.owner, None)
        self.watchdog.forget(hold)

    # News from the connections.

    @property
    def needs_pushes(self) -> bool:
        return bool(self.holds or self.followers)

    def shard_channel(self, slot: int) -> bytes:
        return self.keyspace.stem(slot) + self.id

    def pushed(self, channel: bytes, message: bytes) -> None:
        if channel in self.followers:
            for follower in self.followers[channel]:
                follower.pushed(message)
            return
        try:
            kind, *numbers, rest = message.split(b" ", 4)
            fence, beat, length = map(int, numbers)
        except ValueError:  # not from a script of ours
            return
        owner, key = rest[:length], rest[length:]
        hold = self.holds.get(owner)
        if hold is None:
            unwanted = kind == b"grant" and not self.closed and owner not in self.detaching
            if unwanted and (place := self.keyspace.place_of_key(key)):
                self.runtime.spawn(release.return_unwanted(self, place, owner))
        elif hold.state == WAITING:
            if kind == b"grant":
                hold.push = fence, beat
            elif kind == b"lost":
                hold.revoked = max(hold.revoked, fence)
            hold.bell.ring()
        elif kind == b"lost":
            self.revoked(hold, fence)

    def revoked(self, hold: Hold, fence: int) -> None:
        if fence == hold.fence:
            self.lose(hold, "it was force-released")

    def deafened(self) -> None:
        for followers in self.followers.values():
            for follower in followers:
                follower.deafened()

    def follow(self, channel: bytes, follower: Follower) -> None:
        if channel not in self.followers:
            self.followers[channel] = WeakSet()
            self.channels.append(channel)
            for node in self.router.topology.nodes.values():
                node.listener.restart()
        self.followers[channel].add(follower)

    def recheck(self, node: Node | None) -> None:
        holds = [hold for hold in self.holds.values() if node is None or self.serves(node, hold)]
        self.watchdog.renew(hold for hold in holds if hold.state == HELD)
        for hold in holds:
            if hold.state == WAITING:
                hold.bell.ring()

    def _tick(self) -> None:
        if self.config.dropped and not self.holds and not self.chores:
            self.shut_down()
        elif not self.runtime.stopped:
            self.runtime.call_at(now() + TICK, self._tick)
            for topology in self.router.topologies:
                for node in list(topology.nodes.values()):
                    node.listener.check()

    # The end. No lock is released, because its body may still be running.

    def close(self) -> Steps[None]:
        self._abandon_holds("its client was closed")
        yield from release.await_chores(self)
        self.shut_down()

    def shut_down(self, cause: str = "its client was closed") -> None:
        self._abandon_holds(cause)
        for topology in self.router.topologies:
            topology.close()
        self.runtime.stop()

    def _abandon_holds(self, cause: str) -> None:
        self.closed = True
        waiting = [hold for hold in self.holds.values() if hold.state == WAITING]
        for hold in list(self.holds.values()):
            self.lose(hold, cause)
        for hold in waiting:
            self.retire(hold)
        if waiting:
            self.runtime.spawn(release.undo(self, waiting))
        for hold in waiting:
            hold.bell.ring()

    def disown(self) -> None:
        """In a forked child, where no other thread exists and no callback may run."""
        self.closed = True
        self.runtime.after_fork()
        for hold in self.holds.values():
            hold.state = LOST
            for lease in hold.leases:
                lease._interrupt = None
                lease._loss = f"lock {hold.place.name!r} belongs to the parent process; take it again here"
        self.holds = {}
