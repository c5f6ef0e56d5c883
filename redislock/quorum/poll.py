"""Asks every node at once, and stops waiting when the answers decide the matter."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ..errors import LockUnavailable
from ..locks.protocol import Released
from ..locks.session import Session
from ..runtime import Steps, T, Wakeup, now
from ..transport import DOWN, LOCAL, RAW, REFUSED, SILENT, Failure, Request, Transport
from ..transport.resp import pack
from .member import Member

STRAGGLERS = 0.05  # how long a split majority waits for the rest
LAG = 0.1
MOST_OWED = 8  # by a node that is failing, or lags by that much: more would only pile up
_SKIPPED = Failure(SILENT, "it has yet to answer earlier requests")
Question = Callable[[Transport], Steps[T | Failure]]


class Electorate:
    def __init__(self, session: Session, transports: list[Transport]) -> None:
        self._session, self.members = session, [Member(transport) for transport in transports]
        self.majority = len(transports) // 2 + 1
        self.spare = len(transports) - self.majority
        self.has_worked = False
        self._run_ids: dict[bytes, Member] = {}
        self._duplicate: Failure | None = None

    def poll(
        self, ask: Question[T], decided: Callable[[list[T]], bool], releases: Sequence[Request[Released]] = ()
    ) -> Steps[list[T] | Failure]:
        """The answers so far, or a Failure if most nodes fail. Those that do get `releases` later."""
        answers: list[T] = []
        failures: list[Failure] = []
        progress, size = Wakeup(), len(self.members)

        def run(member: Member) -> Steps[None]:
            answer: T | Failure = Failure(LOCAL, "asking it failed")
            try:
                answer = yield from self._ask(member, ask)
            finally:
                if isinstance(answer, Failure):
                    failures.append(answer)
                    member.missed(releases, were_sent=answer is not _SKIPPED)
                else:
                    answers.append(answer)
                if len(failures) > self.spare or len(answers) >= self.majority:
                    progress.set()

        for member in self.members:
            self._session.runtime.spawn(self._session.cleanup.counted(run(member)))
        yield progress
        deadline = now() + STRAGGLERS
        while (
            self.majority <= len(answers) < size - len(failures) and not decided(answers) and now() < deadline
        ):
            yield progress.until(deadline)
        if self._duplicate or len(answers) < self.majority:
            cause = f"{len(failures)} of {size} nodes failed, so the state is unknown"
            return self._duplicate or failures[0]._replace(
                message=f"{cause} ({failures[0].message})", may_have_run=True
            )
        self.has_worked = True
        return list(answers)

    def _ask(self, member: Member, ask: Question[T]) -> Steps[T | Failure]:
        if member.owed >= MOST_OWED and (member.failure or self._lags(member)):
            return _SKIPPED
        member.asked_at = member.asked_at if member.owed else now()
        member.owed += 1
        try:
            failure = None if member.identified else (yield from self._identify(member))
            answer = failure or (yield from ask(member.transport))
        except LockUnavailable as error:
            answer = Failure(DOWN, str(error), cause=error.__cause__)
        finally:
            member.owed -= 1
        member.failure = answer if isinstance(answer, Failure) else None
        member.heard_at = member.heard_at if member.failure else now()
        return answer

    def _lags(self, member: Member) -> bool:
        most_heard_at = sorted(each.heard_at for each in self.members)[-self.majority]
        return most_heard_at > max(member.heard_at, member.asked_at) + LAG

    def _identify(self, member: Member) -> Steps[Failure | None]:
        """Two addresses of one server would give it two votes."""
        reply = yield from member.transport.request(Request(RAW, 0, pack((b"INFO", b"server"))), 0)
        if isinstance(reply, Failure):
            if not reply.unsupported:
                return reply
        elif run_id := re.search(rb"run_id:(\w+)", reply):
            first = self._run_ids.setdefault(run_id[1], member)
            if first is not member:
                both = f"{first.transport.site.target} and {member.transport.site.target}"
                self._duplicate = Failure(REFUSED, f"{both} are the same server")
                return self._duplicate
        member.identified = True
        return None
