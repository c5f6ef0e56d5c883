"""The cache's requests, and the types of their replies."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..locks.keys import MARK, Keyspace, LockKeys, encode_name
from ..locks.options import Options, milliseconds
from ..locks.protocol import NotGranted, Verdict, is_positive, read_acquire, run
from ..locks.scripts import ACQUIRE, load
from ..locks.state import Claim
from ..runtime import T
from ..transport import RAW, Failure, Kind, Request, Run, slot_of
from ..transport.resp import Reply, pack, pack_words, template
from . import entries
from .entries import Found, Packed, Stamps

READ = load("cache_read", "cache_read")
CLAIM = load("cache_claim", "prelude holders queue cache cache_claim acquire_free acquire")
FILL = load("cache_fill", "prelude holders queue cache cache_fill")
INVALIDATE = load("cache_invalidate", "prelude holders queue cache cache_invalidate")
STAMP, DISCARD = load("cache_stamp", "cache_stamp"), load("cache_discard", "cache_discard")
INVALIDATE_TAG = load("cache_invalidate_tag", "cache_invalidate_tag")
SWEEP = load("cache_sweep", "cache_sweep")
BLOOM = load("bloom", "bloom")
FILL_TIMEOUT = 5.0
MOST_REMEMBERED = 5000
COMPARED = 4096  # of an entry that is to be discarded
ANY_STAMPS = b"any"
_GETTING, _WORD = pack((b"GET", b"")).removesuffix(pack_words((b"",))), template(b"%b")


@dataclass(slots=True)
class Loaded(NotGranted):
    """Nobody need load the key: it has a value by now, or the load that we waited for has failed."""

    found: Found | None


class ValueKey(NamedTuple):
    """Where a cache key's value is in Redis."""

    slot: int
    key: bytes
    packed: bytes  # the key, as a word of a command


class Begun(NamedTuple):
    has_lock: bool
    resent: bool  # an earlier copy may yet land, and hide an invalidation from the write's end


class Stored(NamedTuple):
    entry: bytes  # or a tag's version
    ttl_ms: int
    stored_stamps: bytes

    @property
    def is_tagged(self) -> bool:
        return entries.is_tagged(self.entry)

    @property
    def is_unsaved(self) -> bool:
        """A write-behind is newer than anything that could be loaded, whatever has become of its tags."""
        return self.stored_stamps == b"unsaved" and not self.is_tagged

    def stamps(self) -> Stamps | None:
        """None if it should have some, and they are gone."""
        return entries.read_stamps(self.stored_stamps) if self.is_tagged else {}


def _read_claim(reply: Reply, sent_at: float, resent: bool) -> Verdict | Loaded:
    if type(reply) is list and reply[0] == b"value":
        return Loaded(resent, Found(reply[1], 0, sent_at))
    if type(reply) is list and reply[0] == b"failed":
        return Loaded(resent, None)
    return read_acquire(reply, sent_at, resent)


_GET = Kind(lambda entry, sent_at, _: None if entry is None else Found(entry, math.inf, sent_at), bulky=True)
_GET_RAW = Kind(RAW.read, bulky=True)
_READ: Kind[Stored | None] = Kind(
    lambda reply, _at, _: reply and Stored(reply[0], reply[1], reply[2] or b""), READ, bulky=True
)
_STAMP: Kind[str] = Kind(lambda reply, _at, _: reply.decode(errors="replace"), STAMP)
_DISCARD = Kind(lambda reply, _at, _: bool(reply == 2), DISCARD)
_INVALIDATE_TAG = Kind(lambda _reply, _at, _: True, INVALIDATE_TAG, is_positive)
_CLAIM = Kind(_read_claim, CLAIM, is_positive, bulky=True)
_WRITE = Kind(read_acquire, ACQUIRE, is_positive)  # unlike a user's lock, it heeds no grace or eviction
_SWEEP: Kind[bytes] = Kind(lambda cursor, _at, _resent: cursor, SWEEP, bulky=True)
_FILL = Kind(lambda reply, _at, _resent: bool(reply), FILL, bulky=True)
_INVALIDATE = Kind(lambda reply, _at, _resent: bool(reply == 1), INVALIDATE, is_positive)
_BEGIN_WRITE = Kind(lambda reply, _at, resent: Begun(reply == 1, resent), INVALIDATE, is_positive)
_END_WRITE = Kind(lambda reply, _at, resent: bool(reply == 1 or resent), INVALIDATE, is_positive, bulky=True)


class ValueKeys(dict[str, ValueKey]):
    """By cache key. Working one out costs more than the rest of a hit in a batch."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace

    def __missing__(self, key: str) -> ValueKey:
        name = encode_name(key, "a cache key")
        slot = slot_of(self._keyspace.prefix + name)
        value_key = b"%bvalue:%b" % (self._keyspace.stem(slot), name)
        if len(self) >= MOST_REMEMBERED:
            self.clear()
        made = self[key] = ValueKey(slot, value_key, _WORD % (len(value_key), value_key))
        return made


def _stamps_key(value_key: bytes) -> bytes:
    prefix, mark, rest = value_key.partition(MARK)
    return prefix + mark + rest.replace(b"}value:", b"}stamps:", 1)


def _tag(keyspace: Keyspace, tag: str) -> tuple[int, bytes]:
    name = encode_name(tag, "a tag")
    slot = slot_of(keyspace.prefix + name)
    return slot, b"%btag:%b" % (keyspace.stem(slot), name)


def _run(kind: Kind[T], slot: int, keys: tuple[bytes, ...], *arguments: bytes) -> Request[T]:
    assert kind.script
    return Request(kind, slot, pack((b"EVALSHA", kind.script.sha, b"%d" % len(keys), *keys, *arguments)))


def get(value: ValueKey) -> Request[Found | None]:
    return Request(_GET, value.slot, _GETTING + value.packed)


def get_raw(value: ValueKey) -> Request[bytes | None]:
    return Request(_GET_RAW, value.slot, _GETTING + value.packed)


def get_together(values: list[ValueKey]) -> Request[list[bytes | Failure | None]]:
    """Not for a cluster."""
    words = b"".join([value.packed for value in values])
    return Request(_GET_RAW, values[0].slot, b"*%d\r\n$4\r\nMGET\r\n%b" % (len(values) + 1, words))


def read(value: ValueKey, slide: float, with_stamps: bool) -> Request[Stored | None]:
    """With one key alone it keeps working while a cluster moves the slot."""
    slot, key, _ = value
    return _run(
        _READ, slot, (key, _stamps_key(key)) if with_stamps else (key,), milliseconds(slide), b"value"
    )


def read_tag(keyspace: Keyspace, tag: str, slide: float) -> Request[Stored | None]:
    slot, key = _tag(keyspace, tag)
    return _run(_READ, slot, (key,), milliseconds(slide), b"tag")


def stamp(keyspace: Keyspace, tag: str, version: bytes, life: float) -> Request[str]:
    slot, key = _tag(keyspace, tag)
    return _run(_STAMP, slot, (key,), version, b"0" if life == math.inf else milliseconds(life))


def discard(value: ValueKey, entry: bytes, stamps: bytes) -> Request[bool]:
    """Its reply says whether the entry stays, as a write-behind that has not been saved."""
    slot, key, _ = value
    return _run(_DISCARD, slot, (key, _stamps_key(key)), entry[:COMPARED], b"%d" % len(entry), stamps)


def invalidate_tag(keyspace: Keyspace, tag: str, channel: bytes, message: str) -> Request[bool]:
    slot, key = _tag(keyspace, tag)
    return _run(_INVALIDATE_TAG, slot, (key,), channel, message.encode())


def claim(
    margin: float, keys: LockKeys, owner: bytes, options: Options, beat: bytes
) -> Request[Verdict | Loaded]:
    arguments = owner, options.mode, options.ttl_ms, beat, milliseconds(margin)
    return run(_CLAIM, keys, *arguments, timeout=options.reply_timeout)


def write(keys: LockKeys, owner: bytes, options: Options, beat: bytes) -> Request[Verdict]:
    return run(_WRITE, keys, owner, options.mode, options.ttl_ms, beat, timeout=options.reply_timeout)


def sweep(keyspace: Keyspace, slot: int, server: Run, cursor: bytes) -> Request[bytes]:
    """Its reply is the next cursor, or "done". An old server with no record has lost it to eviction."""
    when = b"never" if not server.may_be_from_snapshot else b"always" if server.is_young else b"if recorded"
    arguments = server.id, when, cursor, keyspace.prefix, keyspace.glob("~rl{*")
    return _run(_SWEEP, slot, (keyspace.stem(slot) + b"run",), *arguments)


def fill(claim: Claim, outcome: bytes, text: bytes, ttl_ms: bytes, stamps: bytes = b"") -> Request[bool]:
    arguments = claim.owner, b"%d" % claim.fence, outcome, text, ttl_ms, stamps
    return run(_FILL, claim.keys, *arguments, timeout=FILL_TIMEOUT)


def invalidate(keys: LockKeys, channel: bytes) -> Request[bool]:
    return run(_INVALIDATE, keys, channel, keys.name.encode())


def begin_write(claim: Claim, channel: bytes) -> Request[Begun]:
    arguments = claim.keys.name.encode(), claim.owner, b"begin", claim.options.ttl_ms
    return run(_BEGIN_WRITE, claim.keys, channel, *arguments)


def end_write(claim: Claim, channel: bytes, value: Packed) -> Request[bool]:
    """Its reply says whether the writer still held the key's lock."""
    arguments = claim.keys.name.encode(), claim.owner, b"end", value.ttl_ms, value.entry, value.stamps
    return run(_END_WRITE, claim.keys, channel, *arguments)
