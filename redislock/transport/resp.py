"""Redis's wire format. Every command is packed here, and every reply parsed."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, cast

from hiredis import Reader, pack_command

from .failures import Failure

Reply = Any  # bytes, an int, None, a Failure or a list of them; a request's `Kind` gives it a type
Word = bytes | str | int | float
# Bytes only: hiredis crashes the process if a signal handler raises while it converts an int.
pack = cast("Callable[[tuple[bytes, ...]], bytes]", pack_command)
PING, ASKING = pack((b"PING",)), pack((b"ASKING",))
_INCOMPLETE = object()


def encode(word: Word) -> bytes:
    if isinstance(word, int | float):
        return b"%d" % word if isinstance(word, int) else b"%r" % float(word)
    return word.encode() if isinstance(word, str) else word


def pack_words(words: tuple[bytes, ...]) -> bytes:
    """A part of a command."""
    return pack(words).partition(b"\n")[2]


def template(*words: bytes) -> bytes:
    """A part of a command, to fill in with `%`: for each word its length, then its own fields.

    That is three times as fast as `pack`, so the commands that every lock sends are made this way.
    """
    return b"".join(b"$%d\r\n" + word + b"\r\n" for word in words)


def sized_template(words: Iterable[tuple[bytes, int]]) -> bytes:
    """As `template`, for words whose lengths are known already."""
    return b"".join(template(b"%b") % (length, word) for word, length in words)


@lru_cache(64)
def evalsha(sha: bytes, keys: int, arguments: int) -> bytes:
    """The start of a command, which that many keys and arguments must follow."""
    return b"*%d\r\n%b" % (3 + keys + arguments, pack_words((b"EVALSHA", sha, b"%d" % keys)))


def with_source(payload: bytes, sha: bytes, source: bytes) -> bytes:
    """The same command with EVAL for EVALSHA, which also loads the script."""
    return payload.replace(pack_words((b"EVALSHA", sha)), pack_words((b"EVAL", source)), 1)


class Parser:
    """Turns what a connection receives into replies. A driver reads into `buffer`."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(65536))
        self._reader: Any = Reader(replyError=Failure.from_reply, notEnoughData=_INCOMPLETE)  # type: ignore[arg-type]

    def replies(self, size: int) -> list[Reply]:
        """Those that the first `size` bytes of the buffer complete."""
        reader, replies = self._reader, []
        reader.feed(self.buffer, 0, size)
        while (reply := reader.gets()) is not _INCOMPLETE:
            replies.append(reply)
        return replies
