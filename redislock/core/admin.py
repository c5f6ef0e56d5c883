"""Looking at locks and freeing them, from outside."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import records
from .calls import Call, Failure, evalsha, pack
from .clock import now
from .keys import Place
from .node import Node
from .options import PATIENCE
from .records import Holder, LockInfo, Waiter
from .router import Router
from .runtime import Steps
from .scripts import FORCE_RELEASE, INSPECT

if TYPE_CHECKING:
    from .engine import Engine

PAGE = 200
SCAN_COUNT = 1000
RETRY_FOR = 2.0


class Reading(NamedTuple):
    info: LockInfo
    owners: list[bytes]  # of `info.holders`, as stored


def inspect(engine: Engine, place: Place) -> Steps[LockInfo | None]:
    reading = yield from _read_one(engine, place)
    return reading.info if reading else None


def _read_one(engine: Engine, place: Place) -> Steps[Reading | None]:
    engine.require_open()
    (reading,) = yield from engine.read([place])
    if reading and any(holder.mode == "newer" for holder in reading.info.holders):
        raise records.newer_format(place.name)
    return reading


def locked(engine: Engine, places: Sequence[Place]) -> Steps[bool]:
    engine.require_open()
    return any(reading and reading.info.holders for reading in (yield from engine.read(places)))


def read(router: Router, places: Sequence[Place]) -> Steps[list[Reading | None]]:
    commands = [(place.slot, evalsha(INSPECT, place, PAGE, 0, 0)) for place in places]
    replies, _ = yield from router.request_all(INSPECT, commands, now() + RETRY_FOR, PATIENCE)
    readings = []
    for place, reply in zip(places, replies, strict=True):
        page = reply
        while isinstance(page, list) and PAGE in (len(page[3]), len(page[4])):
            page = yield from _next_page(router, place, reply[3], reply[4])
        if isinstance(page, Failure):
            raise router.unavailable(f"inspect lock {place.name!r}", page, INSPECT)
        readings.append(reply and _reading(place.name, *reply))
    return readings


def _next_page(router: Router, place: Place, sharers: list[Any], waiters: list[Any]) -> Steps[Any]:
    after = (sharers[-1][1] if sharers else 0, waiters[-1][1].split()[0] if waiters else 0)
    call = Call(evalsha(INSPECT, place, PAGE, *after), place.slot, INSPECT)
    page = yield from router.request(call, now() + RETRY_FOR)
    if isinstance(page, list):
        sharers += page[3]
        waiters += page[4]
    return page


def _reading(
    name: str, now_us: int, value: bytes | None, ttl_ms: int, sharers: list[Any], queue: list[Any]
) -> Reading:
    holders, owners, waiters = [], [], []
    if record := value and records.parse_record(value):
        mode, fence, owner = record
        for each, its_fence, its_ttl in sharers if owner == records.GROUP else [(owner, fence, ttl_ms)]:
            if its_ttl > 0 or owner != records.GROUP:
                age = max(0, now_us - its_fence) / 1e6  # a fence is the time of its grant
                remaining = its_ttl / 1000 if its_ttl >= 0 else None
                holders.append(
                    Holder(*records.parse_owner(each), its_fence, age, remaining, records.mode_name(mode))
                )
                owners.append(each)
    elif value is not None:
        kind = "newer" if records.is_newer(value) else "foreign"
        remaining = ttl_ms / 1000 if ttl_ms >= 0 else None
        holders.append(
            Holder(value.decode(errors="backslashreplace"), None, None, None, None, None, remaining, kind)
        )
        owners.append(value)
    for owner, entry in queue:
        place, lapses, mode = entry.split(b" ", 3)[:3]
        if int(lapses) * 1000 > now_us:
            waited = max(0, now_us - int(place)) / 1e6
            waiters.append(Waiter(*records.parse_owner(owner), waited, records.mode_name(mode)))
    return Reading(LockInfo(name, tuple(holders), tuple(waiters)), owners)


class Listing:
    """A SCAN of every primary, a step at a time."""

    def __init__(self, engine: Engine, pattern: str) -> None:
        self.engine, self.glob = engine, engine.keyspace.glob(pattern)
        self._cursors: list[tuple[Router, Node, bytes]] | None = None
        self._seen: set[bytes] = set()  # SCAN may repeat a key

    def next_page(self) -> Steps[list[LockInfo] | None]:
        """Some more locks, perhaps none; None at the end."""
        engine = self.engine
        engine.require_open()
        if self._cursors is None:
            self._cursors = [(router, node, b"0") for router, node in (yield from engine.router.primaries())]
        if not self._cursors:
            return None
        router, node, cursor = self._cursors.pop()
        command = pack((b"SCAN", cursor, b"MATCH", self.glob, b"COUNT", SCAN_COUNT, b"TYPE", b"string"))
        call = Call(command, node.topology.slot_on(node) or 0)
        reply = yield from router.request(call, now() + RETRY_FOR)
        if isinstance(reply, Failure):
            raise router.unavailable("list locks", reply)
        if reply[0] != b"0":
            self._cursors.append((router, node, reply[0]))
        places = [place for key in set(reply[1]) - self._seen if (place := engine.keyspace.place_of_key(key))]
        self._seen.update(place.key for place in places)
        infos = [reading.info for reading in (yield from engine.read(places)) if reading]
        if not engine.keyspace.prefix:  # then most strings are the application's data, not locks
            infos = [info for info in infos if all(holder.mode != "foreign" for holder in info.holders)]
        return infos


def force_release(engine: Engine, place: Place, token: str | None) -> Steps[bool]:
    """Reads the holders and frees exactly those, so that a second try cannot evict a successor."""
    if token is not None and not isinstance(token, str):
        raise TypeError(f"token must be a string, not {token!r}")
    reading = yield from _read_one(engine, place)
    commands = []
    for holder, owner in zip(reading.info.holders, reading.owners, strict=True) if reading else ():
        if holder.token == token or (token is None and holder.mode != "foreign"):
            channel = engine.keyspace.channel(owner.partition(b"-")[0]) if holder.pid else b""
            commands.append((place.slot, evalsha(FORCE_RELEASE, place, owner, holder.fence or 0, channel)))
    replies, resent = yield from engine.router.request_all(
        FORCE_RELEASE, commands, now() + RETRY_FOR, PATIENCE
    )
    for reply in replies:
        if isinstance(reply, Failure):
            raise engine.router.unavailable(f"force-release lock {place.name!r}", reply, FORCE_RELEASE)
    return resent or 1 in replies
