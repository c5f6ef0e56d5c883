"""A value is stamped with the versions of its tags. An invalidation deletes one, and so voids the stamp."""

import math
import secrets
from collections.abc import Iterable

from ..locks.keys import Keyspace
from ..runtime import Steps
from ..transport import Failure
from . import protocol
from .entries import Packed, Stamps
from .reader import Reader

LONGEST_LOAD = 3600.0  # the value of a longer one is not stored
SPARE = 60.0  # by which a tag outlives a value


def stamp(
    reader: Reader, keyspace: Keyspace, tags: Iterable[str], life: float = LONGEST_LOAD
) -> Steps[Stamps]:
    """Before a load. A tag that Redis could not give has an empty version, which no tag ever has."""
    if not (names := list(dict.fromkeys(tags))):
        return {}
    requests = [protocol.stamp(keyspace, tag, secrets.token_hex(8).encode(), life) for tag in names]
    replies = yield from reader.ask(names[0], requests)
    return {tag: "" if isinstance(each, Failure) else each for tag, each in zip(names, replies, strict=True)}


def standing(reader: Reader, keyspace: Keyspace, stamps: Stamps, values: Iterable[Packed]) -> Steps[set[str]]:
    """After a load: the tags that have not been invalidated since. They are made to outlive those values."""
    lives = [int(each.ttl_ms) / 1000 or math.inf for each in values if each.fresh_for]
    present = yield from stamp(reader, keyspace, filter(stamps.get, stamps), max(lives, default=0) + SPARE)
    return {tag for tag, version in present.items() if version == stamps[tag]}


def all_standing(reader: Reader, keyspace: Keyspace, stamps: Stamps, values: Iterable[Packed]) -> Steps[bool]:
    return len((yield from standing(reader, keyspace, stamps, values))) == len(stamps)
