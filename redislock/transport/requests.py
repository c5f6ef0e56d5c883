"""What the layers above ask of Redis."""

import hashlib
import re
from binascii import crc_hqx
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Generic

from ..runtime import T
from .resp import Reply

SLOTS = 16384
_BRACE = ord("{")  # a search for a number is five times as fast as one for b"{"
REPLY_TIMEOUT = 1.0  # how long a nearby server may be silent while it owes a reply


def slot_of(key: bytes) -> int:
    if _BRACE in key:
        tag, closed, _ = key.partition(b"{")[2].partition(b"}")
        if tag and closed:
            key = tag
    return crc_hqx(key, 0) % SLOTS


class Script:
    def __init__(self, name: str, source: bytes) -> None:
        self.name, self.source = name, source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()

    def command_behind(self, error: str) -> str | None:
        """The command on the line that an error names. Before 7.2, Redis names only the line."""
        line = re.search(r"user_script: ?(\d+)", error)
        text = b"".join(self.source.splitlines()[int(line[1]) - 1 : int(line[1])]) if line else b""
        command = re.search(rb"redis\.call\('(\w+)'", text)
        return command[1].decode() if command else None


@dataclass(frozen=True, slots=True)
class Kind(Generic[T]):
    """What all requests of one kind share."""

    # Given the reply, when its request was sent, and whether an earlier copy of that may have run.
    read: Callable[[Reply, float, bool], T]
    script: Script | None = None
    needs_replicas: Callable[[Reply], bool] | None = None  # which replies count only once replicated
    grants: bool = False  # those replies rest on a key being absent, which a restart or eviction can fake
    bulky: bool = False  # it or its reply may be large, so it keeps off the connections that locks use
    once: bool = False  # it must never run twice
    answer_last: bool = False  # whoever its script pushes to should hear before we do


class Request(Generic[T]):
    """One packed command. It never changes, so it can be sent again, or to several servers."""

    __slots__ = ("kind", "lasts", "payload", "reply_timeout", "slot")

    def __init__(
        self, kind: Kind[T], slot: int, payload: bytes, timeout: float = REPLY_TIMEOUT, lasts: float = 0
    ) -> None:
        self.kind: Final = kind
        self.slot: Final = slot
        self.payload: Final = payload
        self.reply_timeout: Final = timeout
        self.lasts: Final = lasts  # the ttl of what it may grant


RAW: Kind[Reply] = Kind(lambda reply, _sent_at, _resent: reply)
