"""Undoing claims that nobody holds or waits for any more. It goes on in the background if it must."""

from collections.abc import Callable, Sequence

from ..runtime import Runtime, Steps, T, Wakeup, now, sleep
from ..transport import Failure
from .protocol import Push, Released
from .servers import Servers
from .state import Claim

GRACE = 0.25  # how long a caller that is leaving waits for its undo, which then goes on without it


class Cleanup:
    def __init__(
        self,
        runtime: Runtime,
        servers: Servers,
        deliver: Callable[[Push], None],
        rewake: Callable[[Claim], None],
    ) -> None:
        self._runtime, self._servers, self._deliver, self._rewake = runtime, servers, deliver, rewake
        self.pending = 0  # cleanups under way, which `close` gives a moment to finish
        self.leaving: set[bytes] = set()  # owners that have ended here, and whose last request is under way
        self.unconfirmed: set[Claim] = set()  # released, with no wait for the reply

    @property
    def is_busy(self) -> bool:
        return bool(self.pending or self.leaving)

    def counted(self, steps: Steps[T]) -> Steps[T]:
        self.pending += 1
        try:
            return (yield from steps)
        finally:
            self.pending -= 1

    def release(self, claims: Sequence[Claim], until: float) -> Steps[list[Released | Failure]]:
        owners = {claim.owner for claim in claims}
        try:
            self.leaving |= owners
            replies = yield from self._servers.release([each.release(now()) for each in claims], until)
        finally:
            self.leaving -= owners
            self.unconfirmed.difference_update(claims)
        for claim, reply in zip(claims, replies, strict=True):
            if not isinstance(reply, Failure):
                self.released(claim, reply)
        return replies

    def released(self, claim: Claim, reply: Released) -> None:
        claim.settle()
        for grant in reply.grants:
            self._deliver(grant)
        if claim.fence and not reply.was_held:  # an earlier reply, which nobody read, may have had grants
            self._rewake(claim)

    def roll_back(self, claims: Sequence[Claim]) -> Steps[None]:
        """For an attempt that goes on without them. A late copy of their requests may still land."""
        yield from self.release(claims, 0)
        self.undo([claim for claim in claims if not claim.settled])

    def undo(self, claims: Sequence[Claim]) -> Wakeup:
        """Keeps trying until they would have expired anyway. Returns what to wait on, briefly."""
        done = Wakeup().until(now() + GRACE)
        if claims and any(transport.site.has_connected for transport in self._servers.transports):
            self._runtime.spawn(self.counted(self._undo(claims, done)))
        else:
            done.set()
        return done

    def _undo(self, claims: Sequence[Claim], done: Wakeup) -> Steps[None]:
        if len(self._servers.transports) == 1:  # a quorum does not wait for its slowest node
            yield from self._servers.transports[0].drain([claim.keys.slot for claim in claims])
        yield from self.release(
            claims, max(now() + claims[0].options.ttl, *(each.deadline for each in claims))
        )
        done.set()

    def await_confirmations(self) -> Steps[None]:
        """Of the releases so far, for a call whose answer they could change."""
        earlier = list(self.unconfirmed)
        while not self.unconfirmed.isdisjoint(earlier) and not self._runtime.stopped:
            yield sleep(0.001)

    def settle_down(self) -> Steps[None]:
        deadline = now() + GRACE
        while (self.is_busy or self._runtime.ready) and not self._runtime.stopped and now() < deadline:
            yield sleep(0.001)
