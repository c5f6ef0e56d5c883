"""Who leads. The leader is the holder of a lock, and its id is that holder's label.

Candidates announce the start and end of each term. An expiry announces nothing, so watchers also look then.
"""

import math
from typing import NamedTuple

from ..errors import LockUnavailable
from ..locks import admin
from ..locks.cleanup import GRACE
from ..locks.holding import grace_of
from ..locks.keys import LockKeys
from ..locks.options import DEFAULT_TTL
from ..locks.session import Session
from ..runtime import Steps, Wakeup, backoff, log, now, sleep
from ..transport import DEFAULT_GRACE, RAW, Request, Transport
from ..transport.resp import pack
from .news import News

LONGEST_PAUSE = 1.0  # between tries during an outage
WRITE_BACK_TAKES = 0.05


class Term(NamedTuple):
    leader: str | None
    lasts: float  # at least, unless its end is announced


def _channel(session: Session, keys: LockKeys) -> bytes:
    return session.keyspace.channel(b"leader:" + keys.name.encode())


def announce(session: Session, keys: LockKeys, ttl: float) -> Steps[None]:
    """Waits only briefly. It goes on trying until watchers would have looked anyway."""
    request = Request(RAW, keys.slot, pack((b"PUBLISH", _channel(session, keys), b"look")))

    def publish(transport: Transport) -> Steps[None]:
        yield from transport.request(request, now() + ttl)
        sent.set()

    sent = Wakeup().until(now() + GRACE)
    for transport in session.servers.transports:
        session.runtime.spawn(session.cleanup.counted(publish(transport)))
    yield sent


def _read(session: Session, keys: LockKeys) -> Steps[Term | None]:
    """None while a leader may yet write its lease back after a restart."""
    reading = yield from admin.read_one(session, keys)
    if not reading or not reading.info.holders:
        return None if (yield from grace_of(session, keys)) else Term(None, DEFAULT_TTL)
    holder = reading.info.holders[0]
    is_leading = holder.mode == "exclusive" and not holder.token.startswith(("rest:", "ticket:"))
    leader = (holder.label or f"{holder.host}:{holder.pid}") if is_leading else None
    return Term(leader, DEFAULT_TTL if holder.remaining is None else holder.remaining)


def leader(session: Session, keys: LockKeys) -> Steps[str | None]:
    deadline = now() + DEFAULT_GRACE
    while not (term := (yield from _read(session, keys))) and now() < deadline:
        yield sleep(WRITE_BACK_TAKES)
    return term.leader if term else None


class Outage:
    """The pauses between tries, for as long as Redis cannot be used."""

    def __init__(self) -> None:
        self._tries = 0

    def end(self) -> None:
        self._tries = 0

    def endure(self, session: Session, error: LockUnavailable, deadline: float = math.inf) -> Steps[None]:
        """Raises an error that waiting cannot cure."""
        if session.closed or not error._may_pass:
            raise error
        if not self._tries:
            log.warning("%s. The election goes on when Redis is back", error)
        self._tries += 1
        yield sleep(min(backoff(self._tries + 5, LONGEST_PAUSE), deadline - now()))


class Watch:
    def __init__(self) -> None:
        self._outage = Outage()
        self._session: Session | None = None
        self._told: Term | None = None

    def next_term(self, session: Session, keys: LockKeys) -> Steps[Term | None]:
        """The present one, and after that the next with another leader. None if the client has moved on."""
        if session is not self._session:
            self._news = News(session.servers.transports, _channel(session, keys), keys.slot)
            self._look_at, self._session = 0.0, session
        while True:
            if now() < self._look_at:
                yield self._news.after_look(self._look_at)
            if _is_replaced(session):
                return None
            self._look_at = 0.0
            self._news.before_look()
            try:
                term = yield from _read(session, keys)
            except LockUnavailable as error:
                if not _is_replaced(session):
                    yield from self._outage.endure(session, error)
                continue
            self._outage.end()
            self._look_at = now() + (term.lasts + 0.002 if term else WRITE_BACK_TAKES)
            if term and (not self._told or term.leader != self._told.leader):
                self._told = term
                return term


def _is_replaced(session: Session) -> bool:
    """By `configure`, or because gevent or eventlet has been patched in."""
    return session.config.dropped or session.retired
