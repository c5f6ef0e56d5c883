"""Reading entries: only from a server that can be relied on, and only those whose tags still stand."""

import math
from collections.abc import Iterable, Sequence

from ..locks.session import Session
from ..runtime import Steps, T, log, now
from ..transport import DOWN, Failure, Request, Run, Shard
from . import entries, protocol
from .downloads import Download, Downloads
from .entries import Found, Stamps, Tags
from .local import LocalTier
from .policy import Policy, Settings
from .protocol import Stored, ValueKeys
from .snapshots import prepare_to_read, swept_run

REST = 1.0  # for which reads leave alone a shard that has failed
TRIES = 3
RESTARTED = Failure(DOWN, "it has just restarted")
Reading = Found | Failure | None  # a Failure means that Redis is of no use just now
Versions = dict[str, bytes | Failure | None]  # by tag


class Reader:
    def __init__(self, session: Session, settings: Settings) -> None:
        self.transport, self._keyspace = session.servers.only("a cache"), settings.keyspace
        self.value_keys, self._downloads = ValueKeys(settings.keyspace), Downloads()
        self.local = LocalTier(settings.local_size)
        self._has_local = settings.local_size > 0
        self._resting: dict[Shard | None, float] = {}
        # Channels span databases.
        self.channel = settings.keyspace.channel(b"invalidated:%d" % self.transport.site.target.database)
        if self._has_local:
            self.transport.subscribe(self.channel, self.local)

    def generation(self, slots: Iterable[int]) -> int | None:
        """What to give the local tier with the replies to requests that are about to be sent."""
        shards = set(map(self.transport.shard, slots)) if self._has_local else [None]
        return self.local.generation if all(each and each.hears(self.channel) for each in shards) else None

    def read(self, key: str, tags: Tags, policy: Policy) -> Steps[Reading]:
        slot = (value_key := self.value_keys[key]).slot
        is_simple = policy.plain and not tags
        lane, downloads = key if is_simple else (key, tags, policy.plain, policy.slide), self._downloads
        if lane in downloads.under_way and (shared := (yield from downloads.share(lane))):
            return shared[0]
        found: Reading = RESTARTED
        download = Download()
        try:
            downloads.under_way.setdefault(lane, download)
            shard = self.transport.shard(slot)
            run = shard.run if shard and is_simple and not self._resting and not shard.unverified else None
            if run and self._keyspace.prefix in run.swept:  # the usual case, without the layers of the other
                found = yield from self.transport.request(protocol.get(value_key), 0)
                if type(found) is Failure:
                    found = self.failed(key, shard, found)
                elif swept_run(self.transport, self._keyspace, slot) is not run or (
                    type(found) is Found and not entries.is_whole(found.entry)
                ):
                    found = RESTARTED
            if found is RESTARTED:
                found = (yield from self.read_many({key: tags}, policy))[key]
            download.outcome = (found,)
            downloads.end(lane, download)
            return found
        except BaseException:  # and not `finally`, which a signal could cut short
            downloads.end(lane, download)
            raise

    def read_many(self, wanted: dict[str, Tags], policy: Policy) -> Steps[dict[str, Reading]]:
        """One round trip to each shard, if all goes well and each entry has only the tags that are given."""
        found: dict[str, Reading] = {}
        asked_at, tags = now(), [*{tag for each in wanted.values() for tag in each}]
        if policy.plain and not tags:
            for key, entry in zip(wanted, (yield from self._get(list(wanted))), strict=True):
                if not isinstance(entry, bytes):
                    found[key] = entry
                elif entries.is_whole(entry):
                    found[key] = Found(entry, math.inf, asked_at)
            if len(found) == len(wanted):
                return found
        keys = [key for key in wanted if key not in found]
        generation = self.generation(self.value_keys[key].slot for key in keys)
        stored, versions = yield from self._read(keys, tags, policy, with_stamps=bool(tags))
        if not tags and (
            keys := [key for key, each in stored.items() if type(each) is Stored and each.is_tagged]
        ):
            stored |= (yield from self._read(keys, [], policy, with_stamps=True))[0]
        stamps = {key: each.stamps() for key, each in stored.items() if type(each) is Stored}
        if others := [*{tag for each in stamps.values() for tag in each or ()} - versions.keys()]:
            versions |= (yield from self._read([], others, policy, with_stamps=False))[1]

        void: dict[str, tuple[bytes, bytes]] = {}
        for key, each in stored.items():
            if not isinstance(each, Stored):
                found[key] = each
            elif (fresh_for := entries.fresh_for(key, each.entry, each.ttl_ms)) is None:
                found[key] = None
            elif (stands := each.is_unsaved or _stands(stamps[key], wanted[key], versions)) is True:
                found[key] = Found(each.entry, fresh_for, asked_at)
                # A local hit cannot slide the expiry or start a refresh, so Redis must be asked in time.
                life = fresh_for / 2 if policy.slide else fresh_for - policy.refresh_early
                self.local.put(key, each.entry, (*(stamps[key] or ()),), asked_at, life, generation)
            elif stands is False:
                void[key] = each.entry, each.stored_stamps
            else:
                found[key] = stands
        return found | (yield from self.discard(void)) if void else found

    def discard(self, unusable: dict[str, tuple[bytes, bytes]]) -> Steps[dict[str, Reading]]:
        """Given each entry and its stamps. While one is there, nobody may load. An unsaved one stays."""
        requests = [protocol.discard(self.value_keys[key], *each) for key, each in unusable.items()]
        asked_at = now()
        replies = yield from self.transport.request_many(requests, 0)
        return {
            key: Found(unusable[key][0], math.inf, asked_at) if reply is True else reply or None
            for key, reply in zip(unusable, replies, strict=True)
        }

    def _get(self, keys: list[str]) -> Steps[list[bytes | Failure | None]]:
        value_keys = [self.value_keys[key] for key in keys]
        if not self.transport.topology.primary or len(keys) == 1:  # a cluster, or not yet known
            return (yield from self.ask(keys[0], [protocol.get_raw(each) for each in value_keys]))
        (reply,) = yield from self.ask(keys[0], [protocol.get_together(value_keys)])
        return reply if isinstance(reply, list) else [reply] * len(keys)

    def _read(
        self, keys: list[str], tags: list[str], policy: Policy, with_stamps: bool
    ) -> Steps[tuple[dict[str, Stored | Failure | None], Versions]]:
        requests = [protocol.read(self.value_keys[key], policy.slide, with_stamps) for key in keys]
        requests += [protocol.read_tag(self._keyspace, tag, policy.slide) for tag in tags]
        replies = yield from self.ask((keys or tags)[0], requests)
        versions = [each.entry if isinstance(each, Stored) else each for each in replies[len(keys) :]]
        return dict(zip(keys, replies, strict=False)), dict(zip(tags, versions, strict=True))

    def ask(self, about: str, requests: Sequence[Request[T]]) -> Steps[list[T | Failure]]:
        """A reply counts if its server was known to be the primary, and swept, both before and after."""
        transport, slots = self.transport, [request.slot for request in requests]
        for _ in range(TRIES):
            runs: dict[Shard | None, Run | Failure] = {}
            for slot in slots:
                if transport.shard(slot) not in runs:
                    run = yield from self._prepare(about, slot)
                    runs[transport.shard(slot)] = run
            before = [runs.get(transport.shard(slot), RESTARTED) for slot in slots]
            able = [request for request, run in zip(requests, before, strict=True) if type(run) is Run]
            answers, replies = iter((yield from transport.request_many(able, 0))), list[T | Failure]()
            for slot, run in zip(slots, before, strict=True):
                reply, shard = run if isinstance(run, Failure) else next(answers), transport.shard(slot)
                if type(reply) is Failure:
                    reply = reply if reply is run else self.failed(about, shard, reply)
                elif not shard or shard.run is not run:
                    reply = RESTARTED
                elif self._resting:
                    self._resting.pop(shard, None)
                replies.append(reply)
            if not any(reply is RESTARTED for reply in replies):
                break
        return replies

    def _prepare(self, about: str, slot: int) -> Steps[Run | Failure]:
        transport = self.transport
        if (shard := transport.shard(slot)) in self._resting:
            if now() < self._resting[shard]:
                return Failure(DOWN, "it failed a moment ago")
            self._resting[shard] = now() + REST  # this caller tries it for all
        if failure := (yield from prepare_to_read(transport, self._keyspace, slot)):
            return self.failed(about, transport.shard(slot), failure)
        return swept_run(transport, self._keyspace, slot) or RESTARTED

    def failed(self, key: str, shard: Shard | None, failure: Failure) -> Failure:
        error = self.transport.unavailable(f"read cache key {key!r}", failure)
        if not failure.may_pass:  # a mistake, and not an outage
            raise error
        if failure.unreachable:
            if shard not in self._resting:
                log.warning("%s. Loading without the cache", error)
            self._resting = {each: until for each, until in self._resting.items() if until > now() - 60}
            self._resting[shard] = now() + REST
        return failure


def _stands(stamps: Stamps | None, wanted: Tags, versions: Versions) -> bool | Failure:
    """An entry that lacks one of the reader's tags may be older than that tag's invalidation."""
    if stamps is None or any(tag not in stamps for tag in wanted):
        return False
    for tag, version in stamps.items():
        if (present := versions[tag]) != version.encode():
            return present if isinstance(present, Failure) else False
    return True
