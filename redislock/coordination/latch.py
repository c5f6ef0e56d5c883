"""`Latch` and `AsyncLatch`: a countdown that opens once so many ids have arrived."""

from typing import Generic, NamedTuple

from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..errors import LockError, LockTimeout
from ..locks import options
from ..locks.keys import encode_name
from ..locks.options import Duration, milliseconds, seconds, timeout_seconds
from ..locks.scripts import load
from ..locks.session import Session
from ..runtime import Steps, now
from ..transport import Failure, Kind, Request, slot_of
from ..transport.resp import Reply, evalsha, pack_words
from .maker import D_co, Maker
from .news import News

LATCH = load("latch", "latch")
DEFAULT_LATCH_TTL = 86400.0
SHORTEST_TTL = 1.0  # a waiter must have time to see it open
HIGHEST_COUNT = 100_000
LOOK_EVERY = 5.0  # an arrival whose user may not publish, for one, sends no push


class Tally(NamedTuple):
    needed: int
    arrived: int


def _read(reply: Reply, _sent_at: float, _resent: bool) -> Tally:
    return Tally(*reply)


_ARRIVE = Kind(_read, LATCH, needs_replicas=lambda reply: type(reply) is list)
# A waiter must not pass on an arrival that a failover could undo.
_LOOK = Kind(_read, LATCH, needs_replicas=lambda reply: type(reply) is list and reply[0] == reply[1])


class BaseLatch(Generic[D_co]):
    __slots__ = ("_client", "_count", "_name", "_ttl")

    def __init__(self, client: Maker[D_co], name: str, count: int, ttl: Duration) -> None:
        encode_name(name, "a latch's name")
        self._client, self._name = client, name
        self._count = options.count("count", count, 1, HIGHEST_COUNT)
        self._ttl = seconds("ttl", ttl, SHORTEST_TTL)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r} of {self._count:,}>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._client, self._name, self._count, self._ttl)

    @property
    def name(self) -> str:
        return self._name

    def _slot(self, session: Session) -> int:
        return slot_of(session.keyspace.prefix + self._name.encode())

    def _channel(self, session: Session) -> bytes:
        return session.keyspace.channel(b"latch:" + self._name.encode())

    def _arrive(self, session: Session, id: str, timeout: Duration | None) -> Steps[int]:
        words = encode_name(id, "an id"), milliseconds(self._ttl), self._channel(session)
        return self._ask(session, "arrive at", _ARRIVE, words, now() + timeout_seconds(timeout))

    def _wait(self, session: Session, timeout: float) -> Steps[None]:
        deadline = now() + timeout
        if not (missing := (yield from self._ask(session, "wait for", _LOOK, (), deadline))):
            return
        if now() < deadline:  # only now is a subscription worth its cost
            news = News(session.servers.transports, self._channel(session), self._slot(session))
            try:
                session.waits.add(news)
                while True:
                    news.before_look()
                    is_last = now() >= deadline
                    if not (missing := (yield from self._ask(session, "wait for", _LOOK, (), deadline))):
                        return
                    if is_last:
                        break
                    yield news.after_look(min(deadline, now() + min(LOOK_EVERY, self._ttl / 2)))
            finally:
                session.waits.discard(news)
        raise LockTimeout(
            f"latch {self._name!r} has {self._count - missing:,} of {self._count:,} arrivals; "
            f"gave up after {timeout:g} s",
            name=self._name,
        )

    def _ask(
        self, session: Session, doing: str, kind: Kind[Tally], words: tuple[bytes, ...], deadline: float
    ) -> Steps[int]:
        """Returns how many have yet to arrive."""
        transport = session.servers.only("a latch")
        session.require_open()
        key = session.keyspace.stem(slot := self._slot(session)) + b"latch:" + self._name.encode()
        payload = evalsha(LATCH.sha, 1, 1 + len(words)) + pack_words((key, b"%d" % self._count, *words))
        reply = yield from transport.request(
            Request(kind, slot, payload),
            min(deadline, now() + session.config.caution.usual_ttl),
            deadline,
        )
        if isinstance(reply, Failure):
            raise transport.unavailable(f"{doing} latch {self._name!r}", reply, LATCH)
        if reply.needed != self._count:
            raise LockError(
                f"latch {self._name!r} is in use with a count of {reply.needed:,}, not {self._count:,}; "
                "every caller must name the same count"
            )
        return reply.needed - reply.arrived


class Latch(BaseLatch[ThreadDriver]):
    """A countdown across processes. It is cheap, and safe to share among threads."""

    __slots__ = ()

    def arrive(self, id: str, timeout: Duration | None = None) -> int:
        """Counts `id`, once however often it comes. Returns how many have yet to arrive.

        `timeout` shortens the retries while Redis is down, which otherwise last for the client's `ttl`.
        """
        session, driver = self._client._engine()
        return driver.run_here(self._arrive(session, id, timeout))

    def wait(self, timeout: Duration | None = None) -> None:
        """Returns once all have arrived. Raises `LockTimeout`."""
        session, driver = self._client._engine()
        driver.run_here(self._wait(session, timeout_seconds(timeout)))


class AsyncLatch(BaseLatch[AsyncDriver]):
    """A countdown across processes. It is cheap, and safe to share among tasks."""

    __slots__ = ()

    async def arrive(self, id: str, timeout: Duration | None = None) -> int:
        """Counts `id`, once however often it comes. Returns how many have yet to arrive.

        `timeout` shortens the retries while Redis is down, which otherwise last for the client's `ttl`.
        """
        session, driver = self._client._engine()
        return await driver.run_here(self._arrive(session, id, timeout))

    async def wait(self, timeout: Duration | None = None) -> None:
        """Returns once all have arrived. Raises `LockTimeout`."""
        session, driver = self._client._engine()
        await driver.run_here(self._wait(session, timeout_seconds(timeout)))
