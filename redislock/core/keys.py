"""Where a name lives in Redis: its keys, their cluster slot, and a client's channels."""

import re
from array import array
from binascii import crc_hqx
from functools import cache
from typing import NamedTuple

SLOTS = 16384
LONGEST_NAME = 1024
MARK = b"~rl{"  # in every companion key and in no name, so the two cannot collide
_KEYS = b"$%d\r\n%b\r\n$%d\r\n%bfence\r\n" + b"".join(
    b"$%d\r\n%b" + kind + b":%b\r\n" for kind in (b"queue", b"lapses", b"waiters", b"sharers")
)


class Place(NamedTuple):
    name: str
    slot: int
    key: bytes
    keys: bytes  # all six, in the order of lua/v1/prelude.lua, packed once for every call


def slot_of(key: bytes) -> int:
    if b"{" in key:
        tag, closed, _ = key.partition(b"{")[2].partition(b"}")
        if tag and closed:
            key = tag
    return crc_hqx(key, 0) % SLOTS


@cache
def _tags() -> "array[int]":
    """For each slot, the smallest number that hashes to it."""
    tags = array("I", [0]) * SLOTS
    for number in range(109757, -1, -1):
        tags[crc_hqx(b"%d" % number, 0) % SLOTS] = number
    return tags


def encode_name(name: str, what: str = "a lock's name") -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {name!r}")
    try:
        encoded = name.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} must be valid Unicode, not {name!r}") from None
    if not 0 < len(encoded) <= LONGEST_NAME:
        raise ValueError(f"{what} must be 1 to {LONGEST_NAME:,} bytes long, not {len(encoded):,}")
    if "~rl{" in name:
        raise ValueError(f"{what} must not contain '~rl{{', which marks redislock's own keys: {name!r}")
    return encoded


class Keyspace:
    """The keys under one prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = b"" if prefix == "" else encode_name(prefix, "prefix")
        if "{" in prefix and not re.match(r"[^{]*\{[^}]+\}", prefix):
            raise ValueError(f"a '{{' in a prefix must open a whole hash tag, as in '{{app}}:': {prefix!r}")

    def place(self, name: str, what: str = "a lock's name") -> Place:
        encoded = encode_name(name, what)
        key = self.prefix + encoded
        slot = slot_of(key)
        stem = self.stem(slot)
        size = len(stem) + len(encoded)
        keys = _KEYS % (
            len(key), key,
            len(stem) + 5, stem,
            size + 6, stem, encoded,
            size + 7, stem, encoded,
            size + 8, stem, encoded,
            size + 8, stem, encoded,
        )  # fmt: skip
        return tuple.__new__(Place, (name, slot, key, keys))  # a third of the cost of Place(...)

    def stem(self, slot: int) -> bytes:
        """The start of every companion key, and shard channel, in a slot."""
        return b"%b~rl{%d}" % (self.prefix, _tags()[slot])

    def channel(self, client_id: bytes) -> bytes:
        return b"%b~rl{}%b" % (self.prefix, client_id)

    def glob(self, pattern: str) -> bytes:
        """A SCAN pattern for names, in which the prefix is plain text."""
        if not isinstance(pattern, str):
            raise TypeError(f"pattern must be a string, not {pattern!r}")
        return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", self.prefix) + pattern.encode()

    def place_of_key(self, key: bytes) -> Place | None:
        """The place whose lock key this is; None for a companion, or a key that no name gives."""
        try:
            return None if MARK in key else self.place(key[len(self.prefix) :].decode())
        except ValueError:
            return None
