"""What is sent to Redis, and the ways in which that fails."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hiredis import Reader, pack_command

from .keys import Place
from .options import PATIENCE
from .scripts import Script

if TYPE_CHECKING:
    from .link import Link
    from .node import Node

Word = bytes | str | int | float
pack: Callable[[Any], bytes] = pack_command
PING = pack((b"PING",))

# Our own failure codes. Redis's are in capitals.
DOWN = "down"  # the connection failed
SILENT = "silent"  # it owed a reply for too long
UNCONFIRMED = "unconfirmed"  # too few replicas have the write
AGAIN = "again"  # we have just learned how to ask: send it again at once
REFUSED = "refused"  # no retry will help

_TRANSIENT = {DOWN, SILENT, UNCONFIRMED, "READONLY", "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN"}
_TRANSIENT |= {"TRYAGAIN", "NOREPLICAS", "UNBLOCKED", "MOVED", "ASK", "NOSCRIPT", AGAIN}
_WRAPPED = re.compile(r"^ERR Error running script.*?: -([A-Z]{3,} .*)", re.DOTALL)  # as Redis 6.2 words it


class Failure:
    """An error reply, or the lack of a reply. It is a value: it becomes an exception only when we give up."""

    __slots__ = ("code", "may_have_run", "message")

    def __init__(self, code: str, message: str, may_have_run: bool = False) -> None:
        self.code, self.message, self.may_have_run = code, message, may_have_run

    @classmethod
    def from_reply(cls, message: str) -> Failure:
        if wrapped := _WRAPPED.match(message):
            message = wrapped[1]
        return cls(message.partition(" ")[0], message.strip())

    @classmethod
    def from_connection(cls, error: BaseException) -> Failure:
        # By name, because valkey-py has exception classes of its own.
        kind = type(error).__name__
        final = kind.startswith("Authentication") or kind in ("ResponseError", "NoPermissionError")
        message = str(error).partition(", with args beginning")[0]  # those of AUTH are the password
        return cls(REFUSED if final else DOWN, message or kind)

    @property
    def transient(self) -> bool:
        return self.code in _TRANSIENT

    @property
    def unsupported(self) -> bool:
        """The server is well, but lacks this command or denies it to this user."""
        return self.code in ("ERR", "NOPERM") and "max number of clients" not in self.message


HUNG_UP = Failure(DOWN, "the server closed the connection")
_INCOMPLETE = object()


class Inbox:
    """Turns what a connection receives into replies. A driver reads into `buffer`."""

    def __init__(self) -> None:
        self.buffer: Any = memoryview(bytearray(65536))
        self._reader = Reader(replyError=Failure.from_reply, notEnoughData=_INCOMPLETE)  # type: ignore[arg-type]

    def replies(self, size: int) -> list[Any]:
        """Those that the first `size` bytes of the buffer complete."""
        reader, replies = self._reader, []
        reader.feed(self.buffer, 0, size)
        while (reply := reader.gets()) is not _INCOMPLETE:
            replies.append(reply)
        return replies


class Call:
    """Packed commands on their way to one node. An operation yields it, and resumes when `reply` is set."""

    __slots__ = (
        "count", "doubt", "durable", "gated", "link", "node", "patience", "payload", "pending",
        "reply", "resent", "script", "sent_at", "skip", "slot", "waiter",
    )  # fmt: skip

    node: Node
    reply: Any
    sent_at: float

    def __init__(
        self,
        payload: bytes,
        slot: int = 0,
        script: Script | None = None,
        patience: float = PATIENCE,
        durable: bool = False,
        count: int = 0,
    ) -> None:
        self.payload, self.slot, self.script, self.patience = payload, slot, script, patience
        self.durable = durable  # a positive reply counts only once the replicas have it
        self.count = count  # 0 for one command and a bare reply, else the length of a list of replies
        self.link: Link | None = None  # if it must go on this one
        self.skip = 0  # leading replies to drop: ASKING's or PING's
        self.pending = self.gated = False
        self.resent = False  # an earlier copy may have run
        self.doubt: Failure | None = None  # why a durable call's positive reply does not count
        self.waiter: Callable[[], object] | None = None

    def to(self, node: Node) -> Call:
        self.node = node
        return self

    def finish(self) -> None:
        self.pending = self.gated = False
        waiter, self.waiter = self.waiter, None
        if waiter:
            waiter()


def evalsha(script: Script, place: Place, *arguments: Word, more_keys: tuple[bytes, ...] = ()) -> bytes:
    rest = pack((*more_keys, *arguments)).partition(b"\n")[2]
    return script.head(6 + len(more_keys), len(arguments)) + place.keys + rest
