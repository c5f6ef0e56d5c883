"""Asks every node at once, and answers for the majority."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..core.calls import DOWN, REFUSED, Call, Failure, pack
from ..core.clock import now
from ..core.engine import Engine
from ..core.node import Node
from ..core.router import Router
from ..core.runtime import Bell, Steps, sleep
from ..core.scripts import EXTEND, FORCE_RELEASE, RELEASE, Script
from ..errors import LockUnavailable
from .member import Member

STRAGGLERS = 0.05  # how long a split majority waits for the rest
MOST_OWED = 8  # by a node that is failing: more would only pile up


class QuorumRouter(Router):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.members = [Member(engine, target) for target in engine.config.targets]
        self.majority = len(self.members) // 2 + 1
        self.spare = len(self.members) - self.majority
        self.topologies = [member.topology for member in self.members]
        self.topology = self.topologies[0]
        self.has_worked = False
        self._run_ids: dict[bytes, Member] = {}
        self._duplicate: Failure | None = None

    def poll(
        self,
        ask: Callable[[Member], Steps[Any]],
        decided: Callable[[list[Any]], bool],
        releases: Sequence[tuple[int, bytes]] = (),
    ) -> Steps[list[Any] | Failure]:
        """The answers so far, once they decide the matter; a Failure if no majority can answer."""
        answers: list[Any] = []
        failures: list[Failure] = []
        bell, waiting = Bell(), len(self.members)

        def run(member: Member) -> Steps[None]:
            nonlocal waiting
            answer = yield from self._ask(member, ask)
            (failures if type(answer) is Failure else answers).append(answer)
            if type(answer) is Failure:
                member.missed(releases)
            waiting -= 1
            if not waiting or len(failures) > self.spare or len(answers) >= self.majority:
                bell.ring()

        for member in self.members:
            self.engine.runtime.spawn(run(member))
        yield bell.until()
        patience = now() + STRAGGLERS
        while waiting and len(failures) <= self.spare and not decided(answers) and now() < patience:
            yield bell.until(patience)
        if self._duplicate or len(answers) < self.majority:
            cause = f"{len(failures)} of {len(self.members)} nodes failed, so the state is unknown"
            return self._duplicate or Failure(failures[0].code, f"{cause} ({failures[0].message})", True)
        self.has_worked = True
        return list(answers)

    def _ask(self, member: Member, ask: Callable[[Member], Steps[Any]]) -> Steps[Any]:
        if member.failure and member.owed >= MOST_OWED:
            return member.failure
        member.owed += 1
        self.engine.chores += 1
        try:
            answer = None if member.identified else (yield from self._identify(member))
            answer = answer or (yield from ask(member))
        except LockUnavailable as error:
            answer = Failure(DOWN, str(error))
        finally:
            member.owed -= 1
            self.engine.chores -= 1
        member.failure = answer if type(answer) is Failure else None
        return answer

    def _identify(self, member: Member) -> Steps[Failure | None]:
        """Two addresses of one server would give it two votes."""
        reply = yield from member.request(Call(pack((b"INFO", b"server"))), 0)
        if isinstance(reply, Failure):
            if not reply.unsupported:
                return reply
        elif run_id := re.search(rb"run_id:(\w+)", reply):
            first = self._run_ids.setdefault(run_id[1], member)
            if first is not member:
                both = f"{first.topology.target} and {member.topology.target}"
                self._duplicate = Failure(REFUSED, f"{both} are the same server")
                return self._duplicate
        member.identified = True
        return None

    def request(self, call: Call, until: float, once: bool = False) -> Steps[Any]:
        commands = [(call.slot, call.payload)]
        (reply,), call.resent = yield from self.request_all(call.script, commands, until, call.patience)
        return reply

    def request_all(
        self,
        script: Script | None,
        commands: Sequence[tuple[int, bytes]],
        until: float,
        patience: float,
        durable: bool = False,
    ) -> Steps[tuple[list[Any], bool]]:
        """For the scripts that answer 1 or 0."""
        resent = False

        def ask(member: Member) -> Steps[Any]:
            nonlocal resent
            replies, repeated = yield from member.request_all(script, commands, 0, patience)
            resent |= repeated and 0 in replies
            return next((reply for reply in replies if type(reply) is Failure), replies)

        def verdicts(answers: list[Any]) -> list[int | None]:
            return [self._verdict(votes) for votes in zip(*answers, strict=True)]

        while commands:
            answers = yield from self.poll(
                ask, lambda so_far: None not in verdicts(so_far), commands if script is RELEASE else ()
            )
            if isinstance(answers, Failure):
                replies: list[Any] = [answers] * len(commands)
                resent = True
            elif script is FORCE_RELEASE:
                replies = [int(1 in votes) for votes in zip(*answers, strict=True)]
            else:  # a split release has done what it can; a split renewal proves nothing
                split = Failure(DOWN, "the nodes disagree") if script is EXTEND else 1
                replies = [split if verdict is None else verdict for verdict in verdicts(answers)]
            if self.topology.closed or now() >= until or not any(type(r) is Failure for r in replies):
                return replies, resent
            yield sleep(min(patience / 4, until - now()))
        return [], False

    def _verdict(self, votes: tuple[int, ...]) -> int | None:
        return (
            0 if votes.count(0) > self.spare else 1 if len(votes) - votes.count(0) >= self.majority else None
        )

    def primaries(self) -> Steps[list[tuple[Router, Node]]]:
        answers = yield from self.poll(lambda member: member.primaries(), lambda _: False)
        if isinstance(answers, Failure):
            raise self.unavailable("list locks", answers)
        return [pair for pairs in answers for pair in pairs]

    def place(self) -> str:
        return f"the quorum of {', '.join(str(topology.target) for topology in self.topologies)}"
