"""A client's claims in one process, and for async in one event loop; and the news that comes about them."""

from __future__ import annotations

import itertools
import os
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

from ..errors import LockUnavailable
from ..runtime import Runtime, Steps, latest_death, now
from ..transport import REPLY_TIMEOUT, Caution, Network, Site, Target, Transport
from . import protocol
from .cleanup import Cleanup
from .deadlock import Held
from .history import History
from .keys import Keyspace, LockKeys
from .options import Options
from .protocol import Granted, Push
from .renewal import BATCH, Watchdog
from .servers import Counts, Servers
from .state import HELD, WAITING, Claim
from .takeover import Takeovers

TICK = 1.0
HELD_UP = 0.25


@dataclass(slots=True)
class Config:
    """What a client was given, and what its sessions share."""

    targets: tuple[Target, ...]
    keyspace: Keyspace
    caution: Caution
    servers: Callable[[Session, list[Transport]], Servers]
    counts: Counts = field(default_factory=Counts)
    confirm_release: bool = True
    dropped: bool = False  # the client has been garbage collected

    @property
    def scope(self) -> list[str]:
        """Equal for clients of the same servers and database."""
        return sorted(target.identity for target in self.targets)


class Session:
    def __init__(
        self, runtime: Runtime, network: Network, config: Config, held_by_caller: Callable[[Session], Held]
    ) -> None:
        self.runtime, self.config, self.held_by_caller = runtime, config, held_by_caller
        self.keyspace, self.counts = config.keyspace, config.counts
        self.scope = config.scope
        self._id = secrets.token_hex(10).encode()
        self.channel = self.keyspace.channel(self._id)
        self.claims: dict[bytes, Claim] = {}  # WAITING or HELD, by owner
        self.waits: set[object] = set()  # for a latch or a rate limit: as claims do, they keep it open
        self.gaps = 0  # in subscriptions
        self._reaped = latest_death[0]
        self.closed = self.retired = False
        self._serial = itertools.count(1)
        self._process = b"%d %b" % (os.getpid(), b"_".join(os.fsencode(socket.gethostname()).split()))
        self._to_rewake: set[bytes] = set()
        self._on_end = self._drop  # bound once, and not for each claim
        transports = [
            Transport(Site(runtime, network, each, config.caution, self)) for each in config.targets
        ]
        self.servers = config.servers(self, transports)
        self.watchdog = Watchdog(runtime, self.servers, self.counts, self.reap)
        self.cleanup = Cleanup(runtime, self.servers, self._hear, self._rewake)
        self.history = History(runtime, self.servers, self.keyspace, self.cleanup, self.new_token)
        self.takeovers = Takeovers(runtime, transports[0], self.keyspace, self.watchdog, self.history)
        runtime.on_recover = self._recover
        with runtime.mutex:
            self._plan_tick()

    def require_open(self) -> None:
        if self.closed:
            raise LockUnavailable(f"the client for {self.config.targets[0]} is closed")

    def new_claim(
        self,
        keys: LockKeys,
        options: Options,
        keep: Callable[[Claim], object],
        where: bytes,
        mark: bytes = b"",
        kind: type[Claim] = Claim,
    ) -> Claim:
        """`keep` gets it first, so that no interruption leaves a claim here that nobody will end."""
        if self.closed:
            self.require_open()
        owner = b"%b%b-%d%b %b %b" % (mark, self._id, next(self._serial), where, self._process, options.label)
        keep(claim := kind(owner, keys, options, self._on_end))
        self.claims[owner] = claim
        return claim

    def new_token(self) -> bytes:
        """For an attempt that is no claim. It is never used again."""
        return b"%b-%d" % (self._id, next(self._serial))

    def accept(self, claim: Claim, grant: Granted) -> bool:
        """Starts to renew a claim, if it can use the grant."""
        moment = now()
        if not claim.accept(grant, moment):
            return False
        self.watchdog.watch(claim, moment)
        if claim.options.takeover:
            self.takeovers.attend(claim)
        if claim.has_news:  # a push may have been missed while the reply was on its way
            self.watchdog.renew([claim])
        return True

    def _drop(self, claim: Claim) -> None:
        self.claims.pop(claim.owner, None)
        self.watchdog.forget(claim)
        if claim.options.takeover:
            self.takeovers.forget(claim)

    @property
    def needs_pushes(self) -> bool:
        return bool(self.claims)

    def shard_channel(self, slot: int) -> bytes:
        return self.keyspace.stem(slot) + self._id

    def server_key(self, slot: int) -> bytes:
        return self.keyspace.stem(slot) + b"server"

    def pushed(self, message: bytes) -> None:
        if push := protocol.read_push(message):
            self._hear(push)

    def _hear(self, push: Push) -> None:
        claim = self.claims.get(push.owner)
        if claim is None:
            # A second release could land before the owner's own, which would then report a loss.
            unwanted = push.kind == b"grant" and not self.closed and push.owner not in self.cleanup.leaving
            if unwanted and (keys := self.keyspace.keys_of(push.key)):
                self.servers.transports[0].send(
                    protocol.release(keys, push.owner, 0, REPLY_TIMEOUT, False), self._hear_grants
                )
        elif claim.state == WAITING:
            claim.hear(push)
        elif push.kind == b"lost" and len(self.servers.transports) > 1:
            self.watchdog.renew([claim])  # in a quorum, one node's word is not enough
        elif push.kind == b"lost" and push.fence == claim.fence:
            claim.lose("it was force-released")

    def _hear_grants(self, reply: object) -> None:
        for grant in reply.grants if isinstance(reply, protocol.Released) else ():
            self._hear(grant)

    def disconnected(self) -> None:
        self.gaps += 1
        self.takeovers.disconnected()

    def recheck(self, affected: Callable[[int], bool]) -> None:
        self.takeovers.recheck()
        claims = [claim for claim in self.claims.values() if affected(claim.keys.slot)]
        self.watchdog.renew([claim for claim in claims if claim.state == HELD])
        for claim in claims:
            if claim.state == WAITING:
                claim.wake()

    def _rewake(self, released: Claim) -> None:
        """Has those who wait for that name look again. One pass serves any number of names."""

        def wake() -> None:
            keys, self._to_rewake = self._to_rewake, set()
            for claim in list(self.claims.values()):
                if claim.state == WAITING and claim.keys.key in keys:
                    claim.wake()

        if not self._to_rewake:
            self.runtime.call_at(now(), wake)
        self._to_rewake.add(released.keys.key)

    def reap(self) -> None:
        """Ends each lease whose `with` statement has ended with no exit."""
        if (death := latest_death[0]) is not self._reaped:
            for lease in [
                lease for claim in self.claims.values() for lease in claim.leases if lease.is_orphan
            ]:
                if lease.observer:
                    lease.observer._on_left()
            self._reaped = death

    def _recover(self) -> None:
        """Alarms, time limits and wake-ups all follow from the claims, so they can be made afresh."""
        for transport in self.servers.transports:
            transport.recover()
        self.recheck(lambda _slot: True)

    def _plan_tick(self) -> None:
        self.runtime.call_at(planned := now() + TICK, lambda: self._tick(now() - planned))

    def _tick(self, lateness: float) -> None:
        is_needed = self.claims or self.waits or self.cleanup.is_busy
        if (self.config.dropped or self.retired) and not is_needed:
            self.shut_down()
        elif not self.runtime.stopped:
            self.reap()
            # Where other threads keep the GIL, a renewal takes many seconds, so it must not wait to be due.
            if lateness > HELD_UP and len(self.claims) <= BATCH:
                self.watchdog.renew([claim for claim in self.claims.values() if claim.state == HELD])
            for transport in self.servers.transports:
                transport.tick(lateness)
            self._plan_tick()  # last, because a timer that fails is run again

    def close(self) -> Steps[None]:
        """No lock is released, because its body may still be running."""
        self._abandon_claims("its client was closed")
        yield from self.cleanup.settle_down()
        self.shut_down()

    def shut_down(self, cause: str = "its client was closed") -> None:
        self._abandon_claims(cause)
        for transport in self.servers.transports:
            transport.topology.close()
        self.runtime.stop()

    def _abandon_claims(self, cause: str) -> None:
        self.closed = True
        self.history.turn_off()  # these losses are no event
        waiting = [claim for claim in self.claims.values() if claim.state == WAITING]
        for claim in list(self.claims.values()):
            claim.lose(cause)
        for claim in waiting:
            claim.end()
        self.cleanup.undo(waiting)
        for claim in waiting:
            claim.wake()

    def disown(self) -> None:
        """In a forked child, where no other thread exists."""
        self.closed = True
        for claim in self.claims.values():
            claim.disown()
        self.claims = {}
