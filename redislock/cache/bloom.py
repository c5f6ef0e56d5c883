"""A Bloom filter in Redis, which may let an unknown key through and never turns a real one away."""

from __future__ import annotations

import hashlib
import itertools
import math
import secrets
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ..core.calls import Call, Failure, Word, pack
from ..core.clock import now
from ..core.engine import Engine
from ..core.keys import Keyspace, encode_name, slot_of
from ..core.options import count
from ..core.runtime import Steps
from ..errors import LockError
from .plans import Invoke, Plan
from .scripts import BLOOM
from .store import RETRY_FOR

BATCH = 250  # keys in one script, which holds Redis for a few milliseconds
HEADER_BYTES = 64
MOST_BITS = 2**32 - HEADER_BYTES * 8  # the largest string


class BaseFilter:
    _asynchronous: ClassVar[bool]

    def __init__(
        self,
        client: Any,
        name: str,
        *,
        capacity: int,
        error_rate: float = 0.01,
        removable: bool = False,
        prefix: str = "cache:",
    ) -> None:
        """The size applies from the next `build`. Every other call uses the size that is stored."""
        if getattr(client, "_asynchronous", None) != self._asynchronous:
            raise TypeError("BloomFilter takes a redislock.Client, and AsyncBloomFilter an AsyncClient")
        count("capacity", capacity, 1, MOST_BITS)
        if not isinstance(error_rate, float) or not 1e-9 <= error_rate <= 0.5:
            raise ValueError(f"error_rate must be from 1e-9 to 0.5, not {error_rate!r}")
        cells = math.ceil(-capacity * math.log(error_rate) / math.log(2) ** 2)
        self._shape = cells, max(1, round(-math.log2(error_rate))), 4 if removable else 1
        if cells * self._shape[2] > MOST_BITS:
            raise ValueError(
                "this capacity and error_rate need more than the 512 MB that a Redis string holds"
            )
        keyspace, encoded = Keyspace(prefix), encode_name(name, "a filter's name")
        self._client, self.name = client, name
        self._slot = slot_of(keyspace.prefix + encoded)
        self._key = keyspace.stem(self._slot) + b"bloom:" + encoded

    def _call(self, action: bytes, *arguments: Word) -> Call:
        payload = pack((b"EVALSHA", BLOOM.sha, 1, self._key, action, *arguments))
        return Call(payload, self._slot, BLOOM, durable=action in (b"begin", b"add", b"seal"))

    def _test(self, engine: Engine, key: str) -> Steps[bool]:
        reply = yield from engine.router.request(self._call(b"test", b"", *_hashes(key)), 0)
        if isinstance(reply, Failure) and not reply.transient:
            raise engine.router.unavailable(f"read filter {self.name!r}", reply, BLOOM)
        return bool(reply != 0)

    def _change(self, engine: Engine, action: bytes, *arguments: Word) -> Steps[None]:
        engine.require("a filter")
        # A second removal would take from the counts of other keys.
        call, once = self._call(action, *arguments), action == b"remove"
        reply = yield from engine.router.request(call, now() + RETRY_FOR, once)
        if isinstance(reply, Failure):
            raise engine.router.unavailable(f"change filter {self.name!r}", reply, BLOOM)
        if reply == -1:
            raise LockError(f"filter {self.name!r} was evicted or rebuilt during this build; build it again")
        if reply == -2:
            raise LockError(f"filter {self.name!r} cannot remove keys; build it with removable=True")

    def _remove(self, engine: Engine, key: str) -> Steps[None]:
        return self._change(engine, b"remove", b"", *_hashes(key))

    def _add(self, engine: Engine, keys: Iterable[str], build: bytes = b"") -> Plan[None]:
        if isinstance(keys, str):
            raise TypeError(f"expected a list of keys, not the one key {keys!r}")
        hashes = itertools.chain.from_iterable(map(_hashes, keys))
        while batch := list(itertools.islice(hashes, 2 * BATCH)):
            yield self._change(engine, b"add", build, *batch)

    def _build(self, engine: Engine, load_keys: Callable[[], Any]) -> Plan[None]:
        if not callable(load_keys):
            raise TypeError("build takes a function that returns the keys: a list made earlier may lack some")
        build = secrets.token_hex(8).encode()
        header = (b"rb1 b %d %d %d %b" % (*self._shape, build)).ljust(HEADER_BYTES)
        # The keys are read only once other callers' additions land in the new filter.
        yield self._change(engine, b"begin", build, header)
        yield from self._add(engine, (yield Invoke(load_keys)), build)
        yield self._change(engine, b"seal", build)


def _hashes(key: str) -> tuple[int, int]:
    """Two of 48 bits, which Lua's numbers hold exactly."""
    digest = hashlib.blake2b(encode_name(key, "a filter's key"), digest_size=12).digest()
    return divmod(int.from_bytes(digest), 2**48)
