"""What a quorum does differently: no queue, a vote for every grant, and a roll-back when it fails."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..core import admin, release
from ..core.acquire import LONGEST_POLL, TOO_SLOW, Refusal
from ..core.calls import Call, Failure
from ..core.clock import now
from ..core.engine import Engine
from ..core.holds import ENDED, Hold
from ..core.keys import Place
from ..core.lease import BaseLease
from ..core.node import Node
from ..core.records import Holder, LockInfo
from ..core.runtime import Steps, backoff, sleep
from ..core.scripts import ACQUIRE, RELEASE
from ..errors import LockError
from .member import Member
from .router import QuorumRouter


def unsupported(feature: str) -> LockError:
    return LockError(f"a quorum cannot give {feature} safely; use Client or AsyncClient on one primary")


class QuorumEngine(Engine):
    router: QuorumRouter

    def _make_router(self) -> QuorumRouter:
        return QuorumRouter(self)

    def require(self, feature: str) -> None:
        raise unsupported(feature)

    def serves(self, node: Node, hold: Hold) -> bool:
        return True

    def revoked(self, hold: Hold, fence: int) -> None:
        self.watchdog.renew([hold])  # one node's word is not enough

    def take(self, lease: BaseLease, place: Place, deadline: float) -> Steps[Refusal | None]:
        router, attempts = self.router, 0
        heard_at = now()
        while True:
            hold, asked_at = self.new_hold(lease, place), now()
            answers = yield from self._vote(hold)
            self.require_open()
            if not isinstance(answers, Failure) and _grants(answers) >= router.majority:
                if self.accept(hold, 1, asked_at):
                    return None
                answers = TOO_SLOW
            # Each attempt has a token of its own, so a late roll-back cannot undo the next one.
            self.retire(hold)
            yield from release.roll_back(self, [hold])
            lease._holds.pop()
            if isinstance(answers, Failure):
                gives_up_at = min(deadline, heard_at + hold.options.ttl)
                if not router.has_worked or not answers.transient or now() >= gives_up_at:
                    raise router.unavailable(f"acquire lock {place.name!r}", answers, ACQUIRE)
            else:
                refusal = next(answer for answer in answers if type(answer) is list)
                heard_at = now()
                if heard_at >= deadline or refusal[0] != b"busy":
                    return refusal
                self.counts.waited += not attempts
            attempts += 1
            yield sleep(min(backoff(attempts, LONGEST_POLL / 4), deadline - now()))

    def _vote(self, hold: Hold) -> Steps[list[Any] | Failure]:
        router, slot, payload = self.router, hold.place.slot, hold.acquisition(b"")

        def ask(member: Member) -> Steps[Any]:
            call = Call(payload, slot, ACQUIRE, hold.options.patience)
            reply = yield from member.request(call, 0)
            if type(reply) is int and hold.state == ENDED:  # perhaps behind the release, if it was sent again
                yield from member.request(Call(hold.release(), slot, RELEASE), 0)
            elif type(reply) is int:
                call.node.listener.wake()
            return reply

        def decided(answers: list[Any]) -> bool:
            return _grants(answers) >= router.majority or len(answers) - _grants(answers) > router.spare

        return router.poll(ask, decided)

    def read(self, places: Sequence[Place]) -> Steps[list[admin.Reading | None]]:
        answers = yield from self.router.poll(lambda member: admin.read(member, places), lambda _: False)
        if isinstance(answers, Failure):
            raise self.router.unavailable("inspect locks", answers)
        return [self._merge(readings) for readings in zip(*answers, strict=True)]

    def _merge(self, readings: tuple[admin.Reading | None, ...]) -> admin.Reading | None:
        """A holder counts if it has a majority, or could have with the nodes that did not answer."""
        needed = self.router.majority - (len(self.router.members) - len(readings))
        copies: dict[bytes, list[Holder]] = defaultdict(list)
        name = ""
        for reading in filter(None, readings):
            name = reading.info.name
            for owner, holder in zip(reading.owners, reading.info.holders, strict=True):
                copies[owner].append(holder)
        held = {
            owner: dataclasses.replace(
                sorted(seen, key=lambda each: each.remaining or 0)[-needed], fence=None
            )
            for owner, seen in copies.items()
            if len(seen) >= needed
        }
        return admin.Reading(LockInfo(name, tuple(held.values()), ()), list(held)) if held else None


def _grants(answers: list[Any]) -> int:
    return sum(type(answer) is int for answer in answers)
