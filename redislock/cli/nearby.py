"""A short search for locks like one that was not found, under any prefix. A failure only ends it."""

import re
from dataclasses import dataclass, field

from ..locks import globs, protocol, records
from ..locks.keys import MARK
from ..locks.session import Session
from ..runtime import Steps, now
from ..transport import RAW, Failure, Request, Transport, slot_of
from ..transport.resp import Reply, pack

MOST_PAGES, LONGEST_SEARCH = 50, 0.5  # a page is about 1,000 keys
MOST_READ = 2000  # of keys outside the prefix, to tell locks from data
ENOUGH = 200


@dataclass
class Nearby:
    names: set[str] = field(default_factory=set)  # under the prefix that was given
    elsewhere: set[str] = field(default_factory=set)  # whole keys of locks that are not
    prefixes: set[str] = field(default_factory=set)  # that connected clients use
    databases: list[int] = field(default_factory=list)  # that have keys
    is_whole: bool = False


def search(session: Session, pattern: str, found: Nearby) -> Steps[None]:
    """For keys that have the pattern in them, in either case."""
    glob, deadline, unread = _anywhere(pattern), now() + LONGEST_SEARCH, MOST_READ
    primaries = yield from session.servers.primaries()
    cursors, is_whole = [(*primary, b"0") for primary in primaries], True
    for _ in range(MOST_PAGES):
        if not cursors or now() > deadline or len(found.names) >= ENOUGH:
            break
        transport, slot, cursor = cursors.pop(0)
        reply = yield from transport.request(protocol.scan(slot, cursor, glob), 0)
        if isinstance(reply, Failure):
            is_whole = False
            continue
        if reply[0] != b"0":
            cursors.append((transport, slot, reply[0]))
        keys, prefix = [key for key in reply[1] if MARK not in key], session.keyspace.prefix
        # With no prefix, most keys are the application's data.
        own = {key for key in keys if prefix and key.startswith(prefix)}
        others = [key for key in keys if key not in own]
        locks = yield from _locks_among(transport, others[:unread])
        is_whole, unread = is_whole and len(others) <= unread, max(0, unread - len(others))
        found.elsewhere.update(key.decode(errors="replace") for key in locks)
        found.names.update(each.name for key in own if (each := session.keyspace.keys_of(key)))
    found.is_whole = is_whole and not cursors
    for transport, slot in primaries if found.elsewhere else ():
        channels = yield from _ask(transport, slot, b"PUBSUB", b"CHANNELS", b"*" + MARK + b"}*")
        found.prefixes.update(each.partition(MARK)[0].decode(errors="replace") for each in channels or ())
    if len(primaries) == 1:
        report = yield from _ask(*primaries[0], b"INFO", b"keyspace")
        found.databases = [int(number) for number in re.findall(rb"db(\d+):keys=", report or b"")]


def _anywhere(pattern: str) -> bytes:
    """Redis matches bytes, so any byte may stand for one of a letter that is not ASCII."""
    parts = [
        b"[%b%b]" % (part.lower(), part.upper()) if part.isalpha() else b"?" if part[0] > 127 else part
        for part in globs.parts(pattern.strip("*"))
    ]
    return b"*%b*" % b"".join(parts) if parts else b"*"


def _locks_among(transport: Transport, keys: list[bytes]) -> Steps[list[bytes]]:
    """It reads only the start of each value, which may be large."""
    requests = [Request(RAW, slot_of(key), pack((b"GETRANGE", key, b"0", b"15"))) for key in keys]
    starts = yield from transport.request_many(requests, 0)
    return [
        key
        for key, start in zip(keys, starts, strict=True)
        if type(start) is bytes and records.is_ours(start)
    ]


def _ask(transport: Transport, slot: int, *words: bytes) -> Steps[Reply]:
    reply = yield from transport.request(Request(RAW, slot, pack(words)), 0)
    return None if isinstance(reply, Failure) else reply
