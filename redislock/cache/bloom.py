"""A Bloom filter in Redis, which may let an unknown key through and never turns a real one away."""

import hashlib
import itertools
import math
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import ClassVar, cast

from ..api.client import AsyncClient, Client
from ..errors import LockError
from ..locks.keys import Keyspace, encode_name
from ..locks.options import count, shown
from ..locks.protocol import is_positive
from ..locks.session import Session
from ..runtime import Steps, invoke, now
from ..transport import Failure, Kind, Request, slot_of
from ..transport.resp import pack
from .protocol import BLOOM
from .snapshots import prepare, prepare_to_read, swept_run

RETRY_FOR = 5.0
BATCH = 250  # keys in one script, which holds Redis for a few milliseconds
HEADER_BYTES = 64
MOST_BITS = 2**32 - HEADER_BYTES * 8  # the largest string
_TEST: Kind[int] = Kind(lambda reply, _at, _resent: reply, BLOOM)
_CHANGE = replace(_TEST, needs_replicas=is_positive)
_REMOVE = replace(_TEST, once=True)  # a second removal would take from the counts of other keys


class BaseFilter:
    _client_type: ClassVar[type]

    def __init__(
        self,
        client: Client | AsyncClient,
        name: str,
        *,
        capacity: int,
        error_rate: float = 0.01,
        removable: bool = False,
        prefix: str = "cache:",
    ) -> None:
        """The size applies from the next `build`. Every other call uses the size that is stored."""
        if not isinstance(client, self._client_type):
            raise TypeError("BloomFilter takes a redislock.Client, and AsyncBloomFilter an AsyncClient")
        count("capacity", capacity, 1, MOST_BITS)
        if not isinstance(error_rate, float) or not 1e-9 <= error_rate <= 0.5:
            raise ValueError(f"error_rate must be from 1e-9 to 0.5, not {shown(error_rate)}")
        cells = math.ceil(-capacity * math.log(error_rate) / math.log(2) ** 2)
        self._shape = cells, max(1, round(-math.log2(error_rate))), 4 if removable else 1
        if cells * self._shape[2] > MOST_BITS:
            raise ValueError(
                "this capacity and error_rate need more than the 512 MB that a Redis string holds"
            )
        keyspace, encoded = Keyspace(prefix), encode_name(name, "a filter's name")
        self._client, self.name, self._keyspace = client, name, keyspace
        self._slot = slot_of(keyspace.prefix + encoded)
        self._key = keyspace.stem(self._slot) + b"bloom:" + encoded

    def _request(self, kind: Kind[int], *arguments: bytes) -> Request[int]:
        return Request(kind, self._slot, pack((b"EVALSHA", BLOOM.sha, b"1", self._key, *arguments)))

    def _test(self, session: Session, key: str) -> Steps[bool]:
        transport = session.servers.only("a filter")
        failure = yield from prepare_to_read(transport, self._keyspace, self._slot)
        run = swept_run(transport, self._keyspace, self._slot)
        reply = failure or (
            yield from transport.request(self._request(_TEST, b"test", b"", *_hashes(key)), 0)
        )
        if isinstance(reply, Failure) and not reply.transient:
            raise transport.unavailable(f"read filter {self.name!r}", reply, BLOOM)
        return reply != 0 or not run or swept_run(transport, self._keyspace, self._slot) is not run

    def _change(self, session: Session, *arguments: bytes) -> Steps[None]:
        transport, kind = session.servers.only("a filter"), _REMOVE if arguments[0] == b"remove" else _CHANGE
        reply = yield from transport.request(self._request(kind, *arguments), now() + RETRY_FOR)
        if isinstance(reply, Failure):
            raise transport.unavailable(f"change filter {self.name!r}", reply, BLOOM)
        if reply == -1:
            raise LockError(f"filter {self.name!r} was evicted or rebuilt during this build; build it again")
        if reply == -2:
            raise LockError(f"filter {self.name!r} cannot remove keys; build it with removable=True")

    def _remove(self, session: Session, key: str) -> Steps[None]:
        return self._change(session, b"remove", b"", *_hashes(key))

    def _add(self, session: Session, keys: Iterable[str], build: bytes = b"") -> Steps[None]:
        if isinstance(keys, str):
            raise TypeError(f"expected a list of keys, not the one key {shown(keys)}")
        hashes = itertools.chain.from_iterable(map(_hashes, keys))
        while batch := (yield from invoke(lambda: list(itertools.islice(hashes, 2 * BATCH)))):
            yield from self._change(session, b"add", build, *batch)

    def _build(self, session: Session, load_keys: Callable[[], object]) -> Steps[None]:
        if not callable(load_keys):
            raise TypeError("build takes a function that returns the keys: a list made earlier may lack some")
        build = secrets.token_hex(8).encode()
        header = (b"rb1 b %d %d %d %b" % (*self._shape, build)).ljust(HEADER_BYTES)
        yield from prepare(session.servers.only("a filter"), self._keyspace, self._slot)
        # The keys are read only once other callers' additions land in the new filter.
        yield from self._change(session, b"begin", build, header)
        yield from self._add(session, cast("Iterable[str]", (yield from invoke(load_keys))), build)
        yield from self._change(session, b"seal", build)


def _hashes(key: str) -> tuple[bytes, bytes]:
    """Two of 48 bits, which Lua's numbers hold exactly."""
    digest = hashlib.blake2b(encode_name(key, "a filter's key"), digest_size=12).digest()
    return b"%d" % int.from_bytes(digest[:6]), b"%d" % int.from_bytes(digest[6:])


class BloomFilter(BaseFilter):
    """The keys that exist, for a `Client`. Until `build` has ended, it lets every key through."""

    _client_type = Client
    _client: Client

    def build(self, load_keys: Callable[[], Iterable[str]]) -> None:
        """Starts afresh with all the keys that `load_keys()` gives."""
        self._client._run(self._build, load_keys)

    def add(self, key: str) -> None:
        self.add_many([key])

    def add_many(self, keys: Iterable[str]) -> None:
        self._client._run(self._add, keys)

    def remove(self, key: str) -> None:
        """Takes back one addition. Never remove a key more often than it was added."""
        self._client._run(self._remove, key)

    def might_contain(self, key: str) -> bool:
        return self._client._run(self._test, key)


class AsyncBloomFilter(BaseFilter):
    """The keys that exist, for an `AsyncClient`. Until `build` has ended, it lets every key through."""

    _client_type = AsyncClient
    _client: AsyncClient

    async def build(self, load_keys: Callable[[], Awaitable[Iterable[str]] | Iterable[str]]) -> None:
        """Starts afresh with all the keys that `load_keys()` gives."""
        await self._client._run(self._build, load_keys)

    async def add(self, key: str) -> None:
        await self.add_many([key])

    async def add_many(self, keys: Iterable[str]) -> None:
        await self._client._run(self._add, keys)

    async def remove(self, key: str) -> None:
        """Takes back one addition. Never remove a key more often than it was added."""
        await self._client._run(self._remove, key)

    async def might_contain(self, key: str) -> bool:
        return await self._client._run(self._test, key)
