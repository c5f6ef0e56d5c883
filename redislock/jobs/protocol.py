"""A queue's keys and requests, and the types of their replies."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from ..locks.keys import Keyspace, LockKeys
from ..locks.options import Options, milliseconds
from ..locks.protocol import RELEASED, Granted, Released, is_positive, run
from ..locks.scripts import load
from ..runtime import T
from ..transport import Kind, Request, slot_of
from ..transport.resp import Reply, evalsha, pack_words, template

PUT, TAKE = load("job_put", "prelude jobs job_put"), load("job_take", "prelude jobs job_take")
END, CHANGE = load("job_end", "prelude jobs job_end"), load("job_change", "prelude jobs job_change")
EXTEND, LIST = load("job_extend", "prelude job_extend"), load("job_list", "prelude jobs job_list")
BEHIND = load("cache_behind", "prelude holders queue cache cache_behind")
PAGE = 20  # dead jobs in one reply, each of which may be large
ORDER_LASTS = 600.0  # for which a cache key's versions are remembered after a write-behind
Outcome = tuple[bytes, bytes, bytes]  # the arguments of job_end.lua, after the owner
DONE: Outcome = b"done", b"0", b""
UNUSED: Outcome = b"unused", b"0", b""


class Counts(NamedTuple):
    """A queue's jobs. `due` are those of the `waiting` that a worker could take now."""

    waiting: int
    due: int
    running: int
    dead: int


class DeadJob(NamedTuple):
    """A job that has used all its attempts. `id` is for `retry` and `drop`, and `data` is its JSON."""

    id: int
    key: str | None
    attempts: int
    error: str
    time: float
    data: str


@dataclass(slots=True)
class Taken(Granted):
    attempt: int
    key: str | None
    data: bytes


class Unsaved(NamedTuple):
    version: int
    entry: bytes


@lru_cache(1024)
def keys_of(prefix: bytes, name: str) -> LockKeys:
    """In the order of lua/v1/jobs.lua. `key` is that of the leases."""
    encoded = name.encode()
    stem = Keyspace(prefix.decode()).stem(slot := slot_of(prefix + encoded))
    running, *rest = (
        stem + kind + encoded for kind in (b"jobs-running:", b"jobs-due:", b"jobs:", b"jobs-dead:")
    )
    return LockKeys(f"jobs:{name}", slot, running, pack_words((running, stem + b"fence", *rest)))


def microseconds(duration: float) -> bytes:
    return b"%d" % math.ceil(duration * 1e6)


def _read_job(job: bytes, sent_at: float) -> Taken:
    fence, attempt, length, rest = job.split(b" ", 3)
    key = rest[1 : int(length)].decode(errors="replace") if rest.startswith(b"=") else None
    return Taken(int(fence), sent_at, int(attempt), key, rest[int(length) :])


def _read_take(reply: Reply, sent_at: float, _resent: bool) -> Taken | float:
    return _read_job(reply, sent_at) if type(reply) is bytes else reply / 1e6


def _read_list(reply: Reply, _sent_at: float, _resent: bool) -> tuple[Counts, list[DeadJob]]:
    dead = []
    for number, stored, error in reply[4]:
        job = _read_job(stored, 0)
        why, data = ((text or b"").decode(errors="replace") for text in (error, job.data.rstrip()))
        dead.append(DeadJob(int(number), job.key, job.attempt, why, int(number) / 1e6, data))
    return Counts(*reply[:4]), dead


def _read_unsaved(reply: Reply, _sent_at: float, _resent: bool) -> Unsaved | None:
    version, _, entry = reply.split(b" ", 2) if reply else (b"0", b"", b"")
    return Unsaved(int(version), entry) if entry else None


def _read_number(reply: Reply, _sent_at: float, _resent: bool) -> int:
    return int(reply)


_PUT = Kind(_read_number, PUT, is_positive, grants=True, bulky=True)
_CHANGE = Kind(_read_number, CHANGE, lambda reply: type(reply) is int)
_TAKE = Kind(_read_take, TAKE, lambda reply: type(reply) is bytes, grants=True, bulky=True)
_EXTEND = Kind(lambda reply, _at, _resent: bool(reply), EXTEND, is_positive)
_END = Kind(lambda reply, _at, resent: RELEASED if reply else Released(None if resent else False), END)
_LIST = Kind(_read_list, LIST, bulky=True)
_SET = Kind(_read_number, BEHIND, is_positive, grants=True, bulky=True)
_READ = Kind(_read_unsaved, BEHIND, lambda reply: type(reply) is bytes, bulky=True)
_SAVED = Kind(_read_number, BEHIND, is_positive)
_TAKING = evalsha(TAKE.sha, 5, 4) + b"%b" + template(b"%b") + b"%b"
_ENDING = evalsha(END.sha, 5, 4) + b"%b" + template(b"%b") + b"%b"
_PACKED_DONE = pack_words(DONE)


def _once(kind: Kind[int], keys: LockKeys, receipt: bytes, ttl: float, *words: bytes) -> Request[int]:
    """It is retried for one `ttl`, and its receipt outlasts that."""
    assert kind.script
    start = evalsha(kind.script.sha, 6, 1 + len(words)) + keys.packed
    return Request(kind, keys.slot, start + pack_words((receipt, milliseconds(ttl + 60), *words)), lasts=ttl)


def put(keys: LockKeys, receipt: bytes, ttl: float, *words: bytes) -> Request[int]:
    return _once(_PUT, keys, receipt, ttl, *words)


def change(keys: LockKeys, receipt: bytes, ttl: float, *words: bytes) -> Request[int]:
    return _once(_CHANGE, keys, receipt, ttl, *words)


@lru_cache(256)
def _terms(ttl: float, max_attempts: int, early: float) -> bytes:
    return pack_words((microseconds(ttl), b"%d" % max_attempts, microseconds(early)))


def take(
    keys: LockKeys, owner: bytes, options: Options, max_attempts: int, early: float = 0
) -> Request[Taken | float]:
    """Without a job, its reply is the time until it is worth asking again."""
    payload = _TAKING % (keys.packed, len(owner), owner, _terms(options.ttl, max_attempts, early))
    return Request(_TAKE, keys.slot, payload, options.reply_timeout, options.ttl)


def extend(keys: LockKeys, owner: bytes, ttl: float, timeout: float) -> Request[bool]:
    payload = evalsha(EXTEND.sha, 1, 2) + pack_words((keys.key, owner, microseconds(ttl)))
    return Request(_EXTEND, keys.slot, payload, timeout)


def end(keys: LockKeys, owner: bytes, outcome: Outcome, timeout: float) -> Request[Released]:
    words = _PACKED_DONE if outcome is DONE else pack_words(outcome)
    return Request(_END, keys.slot, _ENDING % (keys.packed, len(owner), owner, words), timeout)


def listing(keys: LockKeys, after: int, size: int) -> Request[tuple[Counts, list[DeadJob]]]:
    payload = evalsha(LIST.sha, 5, 2) + keys.packed + pack_words((b"%d" % after, b"%d" % size))
    return Request(_LIST, keys.slot, payload)


class Behind(NamedTuple):
    """The requests of cache_behind.lua, for one cache."""

    keyspace: Keyspace
    channel: bytes

    def set(
        self, key: str, version: int, ttl_ms: bytes, entry: bytes, force: bool, ttl: float
    ) -> Request[int]:
        request = self._run(_SET, key, b"set", version, ttl_ms, entry, b"force" * force)
        return Request(_SET, request.slot, request.payload, lasts=ttl)

    def read(self, key: str, fence: int) -> Request[Unsaved | None]:
        return self._run(_READ, key, b"read", fence)

    def saved(self, key: str, version: int) -> Request[int]:
        return self._run(_SAVED, key, b"saved", version)

    def _run(self, kind: Kind[T], key: str, step: bytes, fence: int, *words: bytes) -> Request[T]:
        keys = self.keyspace.load_keys(key)
        keys = replace(keys, more=(*keys.more, self.keyspace.companion(keys, b"unsaved-order")))
        return run(
            kind, keys, self.channel, key.encode(), milliseconds(ORDER_LASTS), step, b"%d" % fence, *words
        )
