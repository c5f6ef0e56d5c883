"""Many keys at once. A batch never waits while it has a claim, so two batches cannot wait for each other."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from ..errors import LockUnavailable
from ..locks.options import shown
from ..locks.state import Claim
from ..runtime import Steps, invoke, log, now
from ..transport import DOWN, REPLY_TIMEOUT, Failure
from . import entries, protocol
from .entries import Found, Packed, Tags, Unreadable
from .flights import Flight
from .guard import Guard, is_nested
from .policy import Policy
from .reader import Reading
from .snapshots import prepare
from .store import RETRY_FOR, NoClaim, Visit
from .tags import stamp, standing

MOST_KEYS = 10_000
WARM_BATCH = 500
LoadMany = Callable[[list[str]], object]
TagsOf = Callable[[str], Tags]


def several(keys: Iterable[str], method: str) -> Iterable[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise TypeError(f"{method} takes a list of keys, not the one key {shown(keys)}")
    return keys


def resolve_many(
    guard: Guard,
    visit: Visit,
    wanted: dict[str, Tags],
    load_many: LoadMany,
    policy: Policy,
    found: dict[str, Reading],
) -> Steps[dict[str, object]]:
    """The values of the keys that the first read did not give."""
    values: dict[str, object] = {}
    missed: set[str] = set()
    while found:
        ready = {
            key: entry for key, each in found.items() if (entry := _usable(guard, key, wanted[key], each))
        }
        lacking = {key: each for key, each in found.items() if key not in ready}
        guard.tally.add(misses=len(lacking.keys() - missed))
        missed.update(lacking)
        if lacking:
            ready |= yield from _load_or_wait(guard, visit, wanted, lacking, load_many, policy)
        decoded = yield from invoke(partial(_decode_all, ready, policy))
        unreadable = {key: (ready[key], each) for key, each in decoded.items() if type(each) is Unreadable}
        values |= {key: each for key, each in decoded.items() if key not in unreadable}
        undiscarded = {
            key: each for key, each in (yield from guard.reject(visit, unreadable, policy)).items() if each
        }
        left = {key: wanted[key] for key in found if key not in values}
        found = (yield from guard.reader.read_many(left, policy)) | undiscarded if left else {}
    guard.tally.hit(len(values) - len(missed))
    yield from guard.leave(visit)
    return values


def _usable(guard: Guard, key: str, tags: Tags, found: Reading) -> bytes | None:
    if isinstance(found, Failure):
        return guard.outage.get(key, tags)
    return found.entry if isinstance(found, Found) and found.fresh_for > 0 else None


def _decode_all(ready: dict[str, bytes], policy: Policy) -> dict[str, object]:
    return {key: entries.decode(entry, policy.codec) for key, entry in ready.items()}


def _load_or_wait(
    guard: Guard,
    visit: Visit,
    wanted: dict[str, Tags],
    lacking: dict[str, Reading],
    load_many: LoadMany,
    policy: Policy,
) -> Steps[dict[str, bytes]]:
    """Loads all that it can claim. If that is none, it waits for one key, and returns nothing."""
    for key in lacking:
        guard.refuse_nesting(key)
    deadline = visit.started + policy.timeout
    answers = yield from _claim(guard, visit, lacking)
    if all(answer is NoClaim.BUSY for answer in answers.values()):
        first = next(iter(answers))
        try:
            answer: object = yield from guard.claim(visit, first, wanted[first], 0, deadline)
        except LockUnavailable as error:
            guard.session.require_open()
            answer = Failure(DOWN, str(error))
        if isinstance(answer, Claim | Failure):  # its loader has gone, so perhaps the rest are free too
            answers = {first: answer} | (
                yield from _claim(guard, visit, {key: None for key in answers if key != first})
            )

    claims = {
        key: each if isinstance(each, Claim) else None
        for key, each in answers.items()
        if not isinstance(each, NoClaim)
    }
    if any(claims.values()) and not (guard.flights.has_free_permit or is_nested()):
        claims = {key: each for key, each in claims.items() if each}  # a load with a permit may need these
    if None in claims.values():
        visit.flight = Flight(next(iter(claims)))
        if not is_nested():  # the load that encloses it may have the last permit
            yield from guard.flights.await_permit(visit.flight, deadline)
    loaded, _ = (
        (yield from _load(guard, visit, claims, wanted.__getitem__, load_many, policy, True))
        if claims
        else ({}, [])
    )
    yield from guard.leave(visit)
    return {key: each.entry for key, each in loaded.items()}


def _claim(
    guard: Guard, visit: Visit, lacking: dict[str, Reading]
) -> Steps[dict[str, Claim | NoClaim | Failure]]:
    down = {key: each for key, each in lacking.items() if isinstance(each, Failure)}
    answers = yield from guard.claim_all(visit, [key for key in lacking if key not in down], REPLY_TIMEOUT)
    if failure := next((each for each in answers.values() if isinstance(each, Failure)), None):
        log.warning(
            "%s. Loading without the cache",
            guard.transport.unavailable("load a batch", failure, protocol.CLAIM),
        )
    return {key: down.get(key) or answers[key] for key in lacking}


def _load(
    guard: Guard,
    visit: Visit,
    claims: dict[str, Claim | None],
    tags_of: TagsOf,
    load_many: LoadMany,
    policy: Policy,
    absent_is_none: bool,
) -> Steps[tuple[dict[str, Packed], list[bool | Failure]]]:
    """One call of the loader. Returns what it gave, and whether each value that was sent got stored."""
    began, generation, keyspace = now(), guard.outage.generation, guard.settings.keyspace
    held = {key: claim for key, claim in claims.items() if claim}
    stamps = yield from stamp(guard.reader, keyspace, (tag for key in held for tag in tags_of(key)))
    guard.tally.add(loads=len(claims))
    values = yield from guard.call(partial(load_many, list(claims)), claims, list(held.values()))
    if not isinstance(values, Mapping):
        raise TypeError(f"load_many must return a dict by key, not a {type(values).__name__}")
    if absent_is_none and values and not isinstance(stranger := next(iter(values)), str):  # the rows' ids?
        raise TypeError(
            f"load_many must return a dict by key, as {shown(next(iter(claims)))}, not by {shown(stranger)}"
        )

    def pack(key: str) -> Packed:
        return policy.pack(
            key, values.get(key), {tag: stamps[tag] for tag in tags_of(key)} if key in held else {}
        )

    loaded = yield from invoke(lambda: {key: pack(key) for key in claims if absent_is_none or key in values})
    for key, each in loaded.items():
        visit.loaded[key] = each.entry
        if key not in held:
            guard.outage.put(key, each.entry, tags_of(key), began, each.fresh_for, generation)
    stand = yield from standing(guard.reader, keyspace, stamps, loaded.values())
    filled = {
        held[key]: each
        for key, each in loaded.items()
        if key in held and each.fresh_for and stand.issuperset(tags_of(key))
    }
    return loaded, (yield from guard.fill(filled, policy))


def warm(
    guard: Guard, visit: Visit, keys: Iterable[str], tags_of: TagsOf, load_many: LoadMany, policy: Policy
) -> Steps[int]:
    def next_batch() -> dict[str, Tags]:
        return {key: tags_of(key) for key in itertools.islice(remaining, WARM_BATCH)}

    stored, remaining = 0, (yield from invoke(lambda: iter(several(keys, "warm"))))
    while batch := (yield from invoke(next_batch)):
        for key in batch:
            slot = guard.reader.value_keys[key].slot
            if (yield from prepare(guard.transport, guard.settings.keyspace, slot)):
                break
        if any(batch.values()):
            yield from guard.reader.read_many(batch, policy)  # which removes what their tags have voided
        answers = yield from guard.claim_all(visit, list(batch), RETRY_FOR)
        claims: dict[str, Claim | None] = {
            key: each for key, each in answers.items() if isinstance(each, Claim)
        }
        _require_no_failure(guard, answers.values())
        if claims:
            _, replies = yield from _load(guard, visit, claims, batch.__getitem__, load_many, policy, False)
            _require_no_failure(guard, replies)
            stored += replies.count(True)
        visit.loaded.clear()
        yield from guard.give_back(visit)
    return stored


def _require_no_failure(guard: Guard, replies: Iterable[object]) -> None:
    if failure := next((each for each in replies if isinstance(each, Failure)), None):
        raise guard.transport.unavailable("warm the cache", failure, protocol.CLAIM)
