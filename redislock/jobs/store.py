"""One queue's operations. A job's lease is a claim like a lock's, which lives in the queue's own keys."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import cast

from ..coordination.news import News
from ..locks.keys import LockKeys, encode_name
from ..locks.line import TOO_SLOW
from ..locks.options import SHORTEST_TTL, Duration, Options, seconds, usable
from ..locks.protocol import Released
from ..locks.session import Session
from ..locks.state import WAITING, Claim
from ..runtime import Steps, T, now
from ..transport import Failure, Grace, Request
from . import protocol
from .protocol import UNUSED, Counts, DeadJob, Outcome, Taken, microseconds

LOOK_EVERY = 10.0  # a put whose user may not publish, for one, sends no push
LONGEST_ERROR = 1000


class JobClaim(Claim):
    """However it is given back, Redis is told its `outcome`."""

    outcome: Outcome = UNUSED
    job: Taken

    def renewal(
        self, now: float, ttl: float | None = None, grace: Grace | None = None
    ) -> tuple[Request[bool], float]:
        """It is never written back: a restart that has lost the lease has lost or requeued the job too."""
        ttl = ttl or self.options.ttl
        return protocol.extend(self.keys, self.owner, ttl, self.options.reply_timeout), now + usable(ttl)

    def await_turn(self, deadline: float) -> Steps[None]:
        yield self.news().until(deadline)
        self.has_news = False

    def release(self, now: float) -> Request[Released]:
        return protocol.end(self.keys, self.owner, self.outcome, self.options.reply_timeout)


class Store:
    """`max_attempts` of 0 is no limit. Without a `ttl`, leases have the client's."""

    def __init__(
        self, name: str, ttl: Duration | None, max_attempts: int, retry_delay: Duration, longest_delay: float
    ) -> None:
        encode_name(name, "a queue's name")
        self.name, self.max_attempts = name, max_attempts
        self._ttl = None if ttl is None else seconds("ttl", ttl, SHORTEST_TTL)
        self._retry_delay, self._longest_delay = seconds("retry_delay", retry_delay), longest_delay
        self._options: dict[float, Options] = {}
        self._idle: dict[Session, dict[JobClaim, None]] = {}  # only the first of them watches Redis

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_options": {}, "_idle": {}}

    def keys(self, session: Session) -> LockKeys:
        return protocol.keys_of(session.keyspace.prefix, self.name)

    def options(self, session: Session) -> Options:
        ttl = self._ttl or session.config.caution.usual_ttl
        return self._options.get(ttl) or self._options.setdefault(ttl, Options(ttl, confirm_release=True))

    def failure(self, attempt: int, error: BaseException | str) -> Outcome:
        if not 0 < self.max_attempts <= attempt:
            longest = max(self._longest_delay, self._retry_delay)
            return b"failed", microseconds(min(self._retry_delay * 2 ** min(attempt - 1, 40), longest)), b""
        why = error if isinstance(error, str) else type(error).__qualname__
        with contextlib.suppress(Exception):  # its __str__ is the user's
            why += f": {error}" if why is not error and str(error) else ""
        return b"dead", b"0", why[:LONGEST_ERROR].encode(errors="backslashreplace")

    def ask(self, session: Session, doing: str, request: Request[T], deadline: float = math.inf) -> Steps[T]:
        """It retries through an outage for one ttl, or until the deadline."""
        transport = session.servers.only("a queue")
        session.require_open()
        until = min(deadline, now() + self.options(session).ttl)
        reply = yield from transport.request(request, until, deadline)
        if isinstance(reply, Failure):
            raise transport.unavailable(f"{doing} queue {self.name!r}", reply, request.kind.script)
        return reply

    def put(self, session: Session, key: bytes | None, data: bytes, timing: bytes, time: float) -> Steps[int]:
        keys, token = self.keys(session), session.new_token()
        words = b"=" + key if key else b"#" + token, data, timing, microseconds(time)
        request = protocol.put(keys, _receipt(session, keys, token), self.options(session).ttl, *words)
        return (yield from self.ask(session, "put a job in", request))

    def change(self, session: Session, action: str, which: bytes) -> Steps[bool]:
        keys, ttl = self.keys(session), self.options(session).ttl
        request = protocol.change(
            keys, _receipt(session, keys, session.new_token()), ttl, action.encode(), which
        )
        return bool((yield from self.ask(session, f"{action} a job of", request)))

    def counts(self, session: Session) -> Steps[Counts]:
        return (yield from self.ask(session, "read", protocol.listing(self.keys(session), 0, 0)))[0]

    def dead(self, session: Session, limit: int, after: int) -> Steps[list[DeadJob]]:
        jobs: list[DeadJob] = []
        while size := min(protocol.PAGE, limit - len(jobs)):
            request = protocol.listing(self.keys(session), jobs[-1].id if jobs else after, size)
            jobs += (page := (yield from self.ask(session, "read", request))[1])
            if len(page) < size:
                break
        return jobs

    def new_claim(self, session: Session, keep: Callable[[Claim], object], where: bytes) -> JobClaim:
        claim = session.new_claim(self.keys(session), self.options(session), keep, where, kind=JobClaim)
        return cast(JobClaim, claim)

    def take(self, session: Session, claim: JobClaim, deadline: float) -> Steps[bool]:
        """Says whether the claim got a job in time. If not, the caller must undo it."""
        if (yield from self._look(session, claim, deadline)) is None:
            return True
        if now() >= deadline:
            return False
        idle, news = self._idle.setdefault(session, {}), None
        try:
            idle[claim] = None
            while True:
                if not news and _first_waiting(idle, 1) == [claim]:
                    channel = session.keyspace.channel(b"jobs:" + self.name.encode())
                    news = News(session.servers.transports, channel, claim.keys.slot)
                if news:
                    news.before_look()
                else:
                    yield from claim.await_turn(deadline)
                    if _first_waiting(idle, 1) == [claim]:
                        continue
                is_last = now() >= deadline
                if (pause := (yield from self._look(session, claim, deadline))) is None:
                    return True
                if is_last:
                    return False
                if news:
                    yield news.after_look(min(deadline, now() + min(pause, LOOK_EVERY)))
        finally:
            idle.pop(claim, None)
            for other in _first_waiting(idle, 2):  # two, so that a burst soon has them all at work
                other.wake()
            if not idle and self._idle.get(session) is idle:
                del self._idle[session]

    def _look(self, session: Session, claim: JobClaim, deadline: float) -> Steps[float | None]:
        """None once the claim holds a job, else the time until one could be due."""
        request, late = protocol.take(claim.keys, claim.owner, claim.options, self.max_attempts), 0
        while late < 3:
            reply = yield from self.ask(session, "take a job from", request, deadline)
            if isinstance(reply, Taken):
                if self.accept(session, claim, reply):
                    return None
                late += 1
            elif reply:
                return reply
        raise session.servers.unavailable(f"take a job from queue {self.name!r}", TOO_SLOW)

    def accept(self, session: Session, claim: JobClaim, job: Taken) -> bool:
        claim.job = job
        if shard := session.servers.transports[0].shard(claim.keys.slot):
            shard.listen()  # by which a holder learns at once of a restart or a failover
        return session.accept(claim, job)


def _first_waiting(idle: dict[JobClaim, None], count: int) -> list[JobClaim]:
    """A signal can leave an ended claim behind. The session then wakes all who wait."""
    return list(itertools.islice((claim for claim in idle if claim.state == WAITING), count))


def _receipt(session: Session, keys: LockKeys, token: bytes) -> bytes:
    return session.keyspace.stem(keys.slot) + b"jobs-receipt:" + token
