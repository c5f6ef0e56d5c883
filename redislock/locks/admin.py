"""Looking at locks and freeing them, from outside."""

from collections.abc import Sequence
from dataclasses import replace

from ..info import Event, LockInfo
from ..runtime import Steps, now
from ..transport import Failure, Transport
from . import protocol, records, scripts
from .deadlock import cycles_through
from .keys import LockKeys
from .options import Duration, shown
from .protocol import Page
from .records import Reading
from .session import Session

RETRY_FOR = 2.0


def inspect(session: Session, keys: LockKeys) -> Steps[LockInfo | None]:
    reading = yield from read_one(session, keys)
    return (yield from _with_cycles(session, [reading.info]))[0] if reading else None


def _with_cycles(session: Session, infos: list[LockInfo]) -> Steps[list[LockInfo]]:
    contended = [session.keyspace.keys(info.name) for info in infos if info.waiters and info.holders]
    if not contended:
        return infos
    cycles = yield from cycles_through(session.servers.transports[0], contended)
    return [replace(info, cycle=cycles[info.name]) if info.name in cycles else info for info in infos]


def read_one(session: Session, keys: LockKeys) -> Steps[Reading | None]:
    session.require_open()
    (reading,) = yield from session.servers.read([keys])
    if reading and any(holder.mode == "newer" for holder in reading.info.holders):
        raise records.newer_format(keys.name)
    return reading


def locked(session: Session, locks: Sequence[LockKeys]) -> Steps[bool]:
    session.require_open()
    return any(reading and reading.info.holders for reading in (yield from session.servers.read(locks)))


def read(transport: Transport, locks: Sequence[LockKeys]) -> Steps[list[Reading | None]]:
    pages = yield from transport.request_many([protocol.inspect(keys) for keys in locks], now() + RETRY_FOR)
    readings: list[Reading | None] = []
    for keys, first in zip(locks, pages, strict=True):
        page, after = first, (0, 0)
        while isinstance(first, Page) and isinstance(page, Page) and page.next:
            after = max(after[0], page.next[0]), max(after[1], page.next[1])
            page = yield from transport.request(protocol.inspect(keys, after), now() + RETRY_FOR)
            if isinstance(page, Page):
                first.holders.update(page.holders)
                first.waiters.extend(page.waiters)
        if isinstance(page, Failure):
            raise transport.unavailable(f"inspect lock {keys.name!r}", page, scripts.INSPECT)
        if isinstance(first, Page):
            info = LockInfo(keys.name, tuple(first.holders.values()), tuple(first.waiters))
            readings.append(Reading(info, list(first.holders)))
        else:
            readings.append(None)
    return readings


class Listing:
    """A SCAN of every primary, a step at a time."""

    def __init__(self, session: Session, pattern: str) -> None:
        self._session, self._glob = session, session.keyspace.glob(pattern)
        self._cursors: list[tuple[Transport, int, bytes]] | None = None
        self._seen: set[bytes] = set()  # SCAN may repeat a key

    def next_page(self) -> Steps[list[LockInfo] | None]:
        """Some more locks, perhaps none; None at the end."""
        session = self._session
        session.require_open()
        if self._cursors is None:
            self._cursors = [(*primary, b"0") for primary in (yield from session.servers.primaries())]
        if not self._cursors:
            return None
        transport, slot, cursor = self._cursors.pop()
        reply = yield from transport.request(protocol.scan(slot, cursor, self._glob), now() + RETRY_FOR)
        if isinstance(reply, Failure):
            raise transport.unavailable("list locks", reply)
        cursor, found = reply
        if cursor != b"0":
            self._cursors.append((transport, slot, cursor))
        locks = [keys for key in set(found) - self._seen if (keys := session.keyspace.keys_of(key))]
        self._seen.update(keys.key for keys in locks)
        infos = [reading.info for reading in (yield from session.servers.read(locks)) if reading]
        if not session.keyspace.prefix:  # then most strings are the application's data, not locks
            infos = [info for info in infos if all(holder.mode != "foreign" for holder in info.holders)]
        return (yield from _with_cycles(session, infos))


def history(session: Session, pattern: str, since: Duration | None) -> Steps[list[Event]]:
    session.require_open()
    return session.history.read(pattern, since)


def force_release(session: Session, keys: LockKeys, token: str | None) -> Steps[bool]:
    """Reads the holders and frees exactly those, so that a second try cannot evict a successor."""
    if token is not None and not isinstance(token, str):
        raise TypeError(f"token must be a string, not {shown(token)}")
    reading, requests, owners = (yield from read_one(session, keys)), [], []
    for holder, owner in zip(reading.info.holders, reading.owners, strict=True) if reading else ():
        if records.is_chosen(holder, token):
            channel = session.keyspace.channel(owner.partition(b"-")[0]) if holder.pid else b""
            requests.append(protocol.force_release(keys, owner, holder.fence or 0, channel))
            owners.append(owner if holder.host is not None else None)
    asked_at = now()
    replies = yield from session.servers.force(requests, asked_at + RETRY_FOR)
    for removed, reply in zip(owners, replies, strict=True):
        session.history.forced(keys.name, removed, reply, asked_at)
    for reply in replies:
        if isinstance(reply, Failure):
            raise session.servers.unavailable(
                f"force-release lock {keys.name!r}", reply, scripts.FORCE_RELEASE
            )
    return any(replies)
