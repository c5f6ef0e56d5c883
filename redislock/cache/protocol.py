"""The cache's requests, and the types of their replies."""

import math
from dataclasses import dataclass

from ..locks.keys import Keyspace, LockKeys, encode_name
from ..locks.options import Options, milliseconds
from ..locks.protocol import NotGranted, Verdict, is_positive, read_acquire, run
from ..locks.scripts import ACQUIRE, load
from ..locks.state import Claim
from ..transport import Kind, Request, Run, slot_of
from ..transport.resp import Reply, pack, pack_words, template
from .entries import Found

READ = load("cache_read", "cache_read")
CLAIM = load("cache_claim", "prelude holders queue cache cache_claim acquire_free acquire")
FILL = load("cache_fill", "prelude holders queue cache cache_fill")
INVALIDATE = load("cache_invalidate", "prelude holders queue cache cache_invalidate")
SWEEP = load("cache_sweep", "cache_sweep")
BLOOM = load("bloom", "bloom")
FILL_TIMEOUT = 5.0
_GETTING = pack((b"GET", b"")).removesuffix(pack_words((b"",))) + template(b"%b")


@dataclass(slots=True)
class Loaded(NotGranted):
    """Nobody need load the key: it has a value by now, or the load that we waited for failed with this."""

    outcome: Found | str


def _read_claim(reply: Reply, sent_at: float, resent: bool) -> Verdict | Loaded:
    if type(reply) is list and reply[0] == b"value":
        return Loaded(resent, Found(reply[1], 0, sent_at))
    if type(reply) is list and reply[0] == b"failed":
        return Loaded(resent, reply[1].decode(errors="replace"))
    return read_acquire(reply, sent_at, resent)


_GET = Kind(lambda entry, sent_at, _: None if entry is None else Found(entry, math.inf, sent_at), bulky=True)
_READ: Kind[tuple[bytes, int] | None] = Kind(
    lambda reply, _at, _: reply and (reply[0], reply[1]), READ, bulky=True
)
_CLAIM = Kind(_read_claim, CLAIM, is_positive, bulky=True)
_WRITE = Kind(read_acquire, ACQUIRE, is_positive)  # unlike a user's lock, it heeds no grace or eviction
_SWEEP: Kind[bytes] = Kind(lambda cursor, _at, _resent: cursor, SWEEP, bulky=True)
_FILL = Kind(lambda reply, _at, _resent: bool(reply), FILL, bulky=True)
_INVALIDATE = Kind(lambda reply, _at, _resent: bool(reply == 1), INVALIDATE, is_positive)
_END_WRITE = Kind(lambda reply, _at, resent: bool(reply == 1 or resent), INVALIDATE, is_positive, bulky=True)


def locate(keyspace: Keyspace, key: str) -> tuple[int, bytes]:
    """The slot of a cache key, and where its value is."""
    name = encode_name(key, "a cache key")
    slot = slot_of(keyspace.prefix + name)
    return slot, b"%bvalue:%b" % (keyspace.stem(slot), name)


def get(slot: int, value_key: bytes) -> Request[Found | None]:
    return Request(_GET, slot, _GETTING % (len(value_key), value_key))


def read(slot: int, value_key: bytes, slide: float) -> Request[tuple[bytes, int] | None]:
    """Its reply is the entry and its ms to live."""
    return Request(_READ, slot, pack((b"EVALSHA", READ.sha, b"1", value_key, milliseconds(slide))))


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
    return Request(
        _SWEEP, slot, pack((b"EVALSHA", SWEEP.sha, b"1", keyspace.stem(slot) + b"run", *arguments))
    )


def fill(claim: Claim, outcome: bytes, text: bytes, ttl_ms: bytes) -> Request[bool]:
    return run(
        _FILL, claim.keys, claim.owner, b"%d" % claim.fence, outcome, text, ttl_ms, timeout=FILL_TIMEOUT
    )


def invalidate(keys: LockKeys, channel: bytes, *write: bytes) -> Request[bool]:
    """Its reply says whether the writer, if there is one, still held the key's lock."""
    return run(
        _END_WRITE if write[1:2] == (b"end",) else _INVALIDATE, keys, channel, keys.name.encode(), *write
    )
