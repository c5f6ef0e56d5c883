"""Where a name lives in Redis: its keys, their cluster slot, and a client's channels."""

import os
import re
from binascii import crc_hqx
from dataclasses import dataclass
from functools import cache, lru_cache
from types import EllipsisType

from ..transport import SLOTS, slot_of
from ..transport.resp import pack_words, sized_template
from .options import shown

LONGEST_NAME = 1024
MARK = b"~rl{"  # in every companion key and in no name, so the two cannot collide
_KINDS = (b"queue:", b"lapses:", b"waiters:", b"sharers:")
_LOAD_KINDS = (b"load:", None, b"load-queue:", b"load-lapses:", b"load-waiters:", b"load-sharers:")


@dataclass(slots=True)
class LockKeys:
    name: str
    slot: int
    key: bytes
    packed: bytes  # all six, in the order of lua/v1/prelude.lua, packed once for every request
    more: tuple[bytes, ...] = ()  # that a cache's scripts need too


@cache
def _endings(pattern: bytes) -> dict[int, int]:
    """By slot, the smallest number below 1,000 that hashes to it when it is written that way."""
    return {crc_hqx(pattern % number, 0) % SLOTS: number for number in range(999, -1, -1)}


def _tag(slot: int) -> int:
    """The smallest number that hashes to a slot.

    A CRC is linear: that of 12345 is that of 12 and three zero bytes, xor that of 345. So one look-up tries
    a thousand numbers.
    """
    if slot in _endings(b"%d"):
        return _endings(b"%d")[slot]
    endings, thousands = _endings(b"%03d"), 1
    while (ending := endings.get(slot ^ crc_hqx(b"%d\0\0\0" % thousands, 0) % SLOTS)) is None:
        thousands += 1
    return thousands * 1000 + ending


@cache
def _marked_tag(slot: int) -> bytes:
    return b"%b%d}" % (MARK, _tag(slot))


@lru_cache(1024)
def _layout(key: int, stem: int, name: int) -> bytes:
    """A lock's packed keys, with a %b for each part of these lengths. Writing a number is the slow part."""
    words = [(b"%b", key), (b"%bfence", stem + len(b"fence"))]
    return sized_template(words + [(b"%b" + kind + b"%b", stem + len(kind) + name) for kind in _KINDS])


def encode_name(name: str, what: str = "a lock's name") -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {shown(name)}")
    try:
        encoded = name.encode() if len(name) <= LONGEST_NAME else b""
    except UnicodeEncodeError:
        raise ValueError(f"{what} must be valid Unicode, not {shown(name)}") from None
    if not 0 < len(encoded) <= LONGEST_NAME:
        raise ValueError(
            f"{what} must be 1 to {LONGEST_NAME:,} bytes long, not {len(encoded) or len(name):,}"
        )
    if "~rl{" in name:
        raise ValueError(f"{what} must not contain '~rl{{', which marks redislock's own keys: {shown(name)}")
    return encoded


def chosen_prefix(given: str | EllipsisType) -> str:
    """An empty variable counts as unset, because that is what a template gives for a missing value."""
    if given is not ...:
        return given
    try:
        return Keyspace(os.environ.get("REDISLOCK_PREFIX", "").strip() or "lock:").prefix.decode()
    except ValueError as error:
        raise ValueError(f"REDISLOCK_PREFIX: {error}") from None


class Keyspace:
    """The keys under one prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = b"" if prefix == "" else encode_name(prefix, "prefix")
        if "{" in prefix and not re.match(r"[^{]*\{[^}]+\}", prefix):
            raise ValueError(
                f"a '{{' in a prefix must open a whole hash tag, as in '{{app}}:': {shown(prefix)}"
            )

    def keys(self, text: str) -> LockKeys:
        name = encode_name(text)
        key = self.prefix + name
        slot = slot_of(key)
        stem = self.stem(slot)
        layout = _layout(len(key), len(stem), len(name))
        packed = layout % (key, stem, stem, name, stem, name, stem, name, stem, name)
        return LockKeys(text, slot, key, packed)

    def load_keys(self, text: str) -> LockKeys:
        """Those of a cache key's lock. Each holds the mark that no lock's name can, so none is a lock's."""
        name = encode_name(text, "a cache key")
        stem = self.stem(slot := slot_of(self.prefix + name))
        own = tuple([stem + kind + name if kind else stem + b"fence" for kind in _LOAD_KINDS])
        return LockKeys(
            text,
            slot,
            own[0],
            pack_words(own),
            tuple([stem + kind + name for kind in (b"value:", b"failures:", b"stamps:", b"unsaved:")]),
        )

    def stem(self, slot: int) -> bytes:
        """The start of every companion key, and shard channel, in a slot."""
        return self.prefix + _marked_tag(slot)

    def companion(self, keys: LockKeys, kind: bytes) -> bytes:
        return b"%b%b:%b" % (self.stem(keys.slot), kind, keys.name.encode())

    def channel(self, client_id: bytes) -> bytes:
        return b"%b~rl{}%b" % (self.prefix, client_id)

    def glob(self, pattern: str) -> bytes:
        """A SCAN pattern for names, in which the prefix is plain text."""
        if not isinstance(pattern, str):
            raise TypeError(f"pattern must be a string, not {shown(pattern)}")
        if len(pattern) > 4 * LONGEST_NAME:
            raise ValueError(f"pattern is too long; the limit is {4 * LONGEST_NAME:,} characters")
        return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", self.prefix) + pattern.encode()

    def keys_of(self, key: bytes) -> LockKeys | None:
        """The lock whose own key this is; None for a companion, or a key that no name gives."""
        try:
            return None if MARK in key else self.keys(key[len(self.prefix) :].decode())
        except ValueError:
            return None


def prefix_of(key: bytes, name: str) -> str:
    return (key.partition(MARK)[0] if MARK in key else key.removesuffix(name.encode())).decode()


def keys_at(key: bytes, name: str) -> LockKeys:
    """All the keys of a lock or a cache's load, under whatever prefix."""
    keyspace = Keyspace(prefix_of(key, name))
    return keyspace.load_keys(name) if MARK in key else keyspace.keys(name)
