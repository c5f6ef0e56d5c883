"""The cache's requests, and the types of their replies."""

import math
from dataclasses import dataclass

from ..locks.keys import Keyspace, LockKeys, encode_name
from ..locks.options import Options, milliseconds
from ..locks.protocol import Busy, Granted, Incompatible, NotGranted, is_positive, read_acquire
from ..locks.scripts import load
from ..locks.state import Claim
from ..transport.requests import Kind, Request, slot_of
from ..transport.resp import Reply
from .entries import Found

READ = load("cache_read", "cache_read")
CLAIM = load("cache_claim", "prelude holders queue cache cache_claim acquire_free acquire")
FILL = load("cache_fill", "prelude holders queue cache cache_fill")
INVALIDATE = load("cache_invalidate", "prelude holders queue cache cache_invalidate")
BLOOM = load("bloom", "bloom")
FILL_TIMEOUT = 5.0


@dataclass(slots=True)
class Loaded(NotGranted):
    """Nobody need load the key: it has a value by now, or the load that we waited for failed with this."""

    outcome: Found | str


def _read_claim(reply: Reply, sent_at: float, resent: bool) -> Granted | Busy | Incompatible | Loaded:
    if type(reply) is list and reply[0] == b"value":
        return Loaded(resent, Found(reply[1], 0, sent_at))
    if type(reply) is list and reply[0] == b"failed":
        return Loaded(resent, reply[1].decode(errors="replace"))
    return read_acquire(reply, sent_at, resent)


_GET = Kind(lambda entry, sent_at, _: None if entry is None else Found(entry, math.inf, sent_at))
_READ: Kind[tuple[bytes, int] | None] = Kind(lambda reply, _at, _: reply and (reply[0], reply[1]), READ)
_CLAIM = Kind(_read_claim, CLAIM, is_positive)
_FILL = Kind(lambda reply, _at, _resent: bool(reply), FILL)
_INVALIDATE = Kind(lambda reply, _at, _resent: bool(reply == 1), INVALIDATE, is_positive)
_END_WRITE = Kind(lambda reply, _at, resent: bool(reply == 1 or resent), INVALIDATE, is_positive)


def keys_of(keyspace: Keyspace, key: str) -> LockKeys:
    """Those of a cache key's lock. Each holds the mark that no lock's name can, so none is a lock's."""
    name = encode_name(key, "a cache key")
    slot = slot_of(keyspace.prefix + name)
    stem = keyspace.stem(slot)
    return LockKeys(key, name, slot, stem + b"load:" + name, stem, b"load-")


def _all(keys: LockKeys) -> tuple[bytes, ...]:
    return *keys.all(), keys.companion(b"value:"), keys.companion(b"failures:")


def get(keys: LockKeys) -> Request[Found | None]:
    return Request(_GET, keys.slot, (b"GET", keys.companion(b"value:")))


def read(keys: LockKeys, slide: float) -> Request[tuple[bytes, int] | None]:
    """Its reply is the entry and its ms to live."""
    return _READ.run(keys.slot, (keys.companion(b"value:"),), (milliseconds(slide),))


def claim(
    margin: float, keys: LockKeys, owner: bytes, options: Options, heartbeat: bytes = b""
) -> Request[Granted | Busy | Incompatible | Loaded]:
    arguments = owner, options.mode, options.ttl_ms, heartbeat, milliseconds(margin)
    return _CLAIM.run(keys.slot, _all(keys), arguments, options.reply_timeout)


def fill(claim: Claim, outcome: bytes, text: bytes, ttl_ms: bytes) -> Request[bool]:
    arguments = claim.owner, b"%d" % claim.fence, outcome, text, ttl_ms
    return _FILL.run(claim.keys.slot, _all(claim.keys), arguments, FILL_TIMEOUT)


def invalidate(keys: LockKeys, channel: bytes, *write: bytes) -> Request[bool]:
    """Its reply says whether the writer, if there is one, still held the key's lock."""
    kind = _END_WRITE if write[1:2] == (b"end",) else _INVALIDATE
    return kind.run(keys.slot, _all(keys), (channel, keys.name.encode(), *write))
