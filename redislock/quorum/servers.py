"""`Servers` by majority: no queue, a vote for every grant, and a roll-back when it fails."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from ..errors import LockError, LockUnavailable
from ..info import Holder, LockInfo
from ..locks import admin, protocol, scripts
from ..locks.acquire import give_up
from ..locks.keys import LockKeys
from ..locks.line import LONGEST_POLL, TOO_SLOW, start_waiting
from ..locks.protocol import Busy, Granted, Incompatible, Released, Verdict
from ..locks.records import Reading
from ..locks.renewal import renew_on
from ..locks.servers import Restore
from ..locks.session import Session
from ..locks.state import ENDED, Claim, LeaseState
from ..runtime import Steps, T, backoff, now, sleep
from ..transport import DOWN, Failure, Request, Script, Transport, unavailable
from .poll import Electorate


def unsupported(feature: str) -> LockError:
    return LockError(f"a quorum cannot give {feature} safely; use Client or AsyncClient on one primary")


class Quorum:
    def __init__(self, session: Session, transports: list[Transport]) -> None:
        self._session, self.transports = session, transports
        self.nodes = Electorate(session, transports)

    def only(self, feature: str) -> Transport:
        raise unsupported(feature)

    def take(self, lease: LeaseState, keys: LockKeys, deadline: float) -> Steps[Busy | Incompatible | None]:
        session, attempts, heard_at, waited = self._session, 0, now(), False
        started = heard_at  # until the wait is on record
        while True:
            claim = session.new_claim(keys, lease.options, lease.add, lease.where)
            votes = yield from self._vote(claim)
            session.require_open()
            if not isinstance(votes, Failure) and _grants(votes) >= self.nodes.majority:
                asked_at = min(vote.asked_at for vote in votes if isinstance(vote, Granted))
                if session.accept(claim, Granted(1, asked_at)):
                    return None
                votes = TOO_SLOW
            # Each attempt has a token of its own, so a late roll-back cannot undo the next one.
            yield from give_up(session, lease, len(lease.claims) - 1)
            if votes is TOO_SLOW and not attempts:
                heard_at = now()  # as when a node has waited out its restart grace
            elif isinstance(votes, Failure):
                gives_up_at = min(deadline, heard_at + lease.options.ttl) if self.nodes.has_worked else 0
                if votes.slow and not self.nodes.has_worked and deadline < math.inf:
                    gives_up_at = deadline  # connecting may take as long as the caller allows
                if not votes.transient or now() >= gives_up_at:
                    raise self.unavailable(f"acquire lock {keys.name!r}", votes, scripts.ACQUIRE)
            else:
                refusal, heard_at = next(vote for vote in votes if not isinstance(vote, Granted)), now()
                if heard_at >= deadline or not isinstance(refusal, Busy):
                    return refusal
                if not waited:
                    waited = True
                    start_waiting(session, [lease], keys)
                if heard_at - started > lease.options.ttl:
                    session.history.waited(claim, refusal.holder, heard_at - started)
                    started = math.inf
            attempts += 1
            yield sleep(min(backoff(attempts, LONGEST_POLL / 4), deadline - now()))

    def _vote(self, claim: Claim) -> Steps[list[Verdict] | Failure]:
        request = protocol.acquire(claim.keys, claim.owner, claim.options)

        def ask(node: Transport) -> Steps[Verdict | Failure]:
            vote = yield from node.request(request, 0)
            if (
                type(vote) is Granted and claim.state == ENDED
            ):  # if it was sent again, it was after the release
                yield from node.request(claim.release(now()), 0)
            elif type(vote) is Granted and (shard := node.shard(request.slot)):
                shard.listen()
            return vote

        def decided(votes: list[Verdict]) -> bool:
            return _grants(votes) >= self.nodes.majority or len(votes) - _grants(votes) > self.nodes.spare

        return self.nodes.poll(ask, decided)

    def renew(
        self, requests: Sequence[Request[bool]], until: float, restore: Restore
    ) -> Steps[list[bool | Failure]]:
        def verdict(votes: Sequence[bool]) -> bool | Failure:
            held = self._majority(votes)
            return Failure(DOWN, "the nodes disagree") if held is None else held

        return self._put_to_vote(
            requests, until, verdict, self._majority, send=partial(renew_on, restore=restore)
        )

    def release(self, requests: Sequence[Request[Released]], until: float) -> Steps[list[Released | Failure]]:
        def majority(votes: Sequence[Released]) -> bool | None:
            return self._majority([vote.was_held is not False for vote in votes])

        # A split release has done what it can.
        return self._put_to_vote(requests, until, lambda votes: Released(majority(votes)), majority, requests)

    def release_one(self, request: Request[Released], until: float) -> Steps[Released | Failure]:
        return (yield from self.release([request], until))[0]

    def force(self, requests: Sequence[Request[bool]], until: float) -> Steps[list[bool | Failure]]:
        return self._put_to_vote(requests, until, any, self._majority)

    def _majority(self, votes: Sequence[bool]) -> bool | None:
        """None while either side could have it."""
        if votes.count(True) >= self.nodes.majority:
            return True
        return False if votes.count(False) > self.nodes.spare else None

    def _put_to_vote(
        self,
        requests: Sequence[Request[T]],
        until: float,
        verdict: Callable[[Sequence[T]], T | Failure],
        majority: Callable[[Sequence[T]], bool | None],
        releases: Sequence[Request[Released]] = (),
        send: Callable[
            [Transport, Sequence[Request[T]], float], Steps[list[T | Failure]]
        ] = Transport.request_many,
    ) -> Steps[list[T | Failure]]:
        def ask(node: Transport) -> Steps[list[T] | Failure]:
            replies = yield from send(node, requests, 0)
            answers = [reply for reply in replies if not isinstance(reply, Failure)]
            return next((reply for reply in replies if isinstance(reply, Failure)), answers)

        def decided(answers: list[list[T]]) -> bool:
            return None not in map(majority, zip(*answers, strict=True))

        while requests:
            answers = yield from self.nodes.poll(ask, decided, releases)
            replies: list[T | Failure] = [answers] * len(requests) if isinstance(answers, Failure) else []
            replies = replies or [verdict(votes) for votes in zip(*answers, strict=True)]
            if self._session.runtime.stopped or now() >= until or Failure not in map(type, replies):
                return replies
            yield sleep(min(requests[0].reply_timeout / 4, until - now()))
        return []

    def read(self, locks: Sequence[LockKeys]) -> Steps[list[Reading | None]]:
        answers = yield from self.nodes.poll(lambda node: admin.read(node, locks), lambda _: False)
        if isinstance(answers, Failure):
            raise self.unavailable("inspect locks", answers)
        return [self._merge(keys.name, *readings) for keys, *readings in zip(locks, *answers, strict=True)]

    def _merge(self, name: str, *readings: Reading | None) -> Reading | None:
        """A holder counts if it has a majority, or could have with the nodes that did not answer."""
        needed = self.nodes.majority - (len(self.transports) - len(readings))
        copies: dict[bytes, list[Holder]] = defaultdict(list)
        for reading in filter(None, readings):
            for owner, holder in zip(reading.owners, reading.info.holders, strict=True):
                copies[owner].append(dataclasses.replace(holder, fence=None))
        held = {
            owner: sorted(seen, key=lambda each: each.remaining or 0)[-needed]
            for owner, seen in copies.items()
            if len(seen) >= needed
        }
        return Reading(LockInfo(name, tuple(held.values()), ()), list(held)) if held else None

    def primaries(self) -> Steps[list[tuple[Transport, int]]]:
        answers = yield from self.nodes.poll(Transport.primaries, lambda _: False)
        if isinstance(answers, Failure):
            raise self.unavailable("list locks", answers)
        return [primary for primaries in answers for primary in primaries]

    def unavailable(self, doing: str, failure: Failure, script: Script | None = None) -> LockUnavailable:
        nodes = ", ".join(str(transport.site.target) for transport in self.transports)
        return unavailable(f"{doing} on the quorum of {nodes}", failure, script)


def _grants(votes: list[Verdict]) -> int:
    return sum(type(vote) is Granted for vote in votes)
