"""The record of force-releases, losses, takeovers, deadlocks and long waits.

Noting an event only queues it. It is written in the background, on a connection that no lock uses, and again
until Redis has it. Each kind has a key and a cap of its own, so a storm of one kind pushes out no other.
"""

import dataclasses
import getpass
import json
import math
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice

from ..info import Cycle, Event, Party
from ..runtime import Runtime, Steps, Wakeup, backoff, now, sleep
from ..transport import REPLY_TIMEOUT, Failure, Kind, Request, Transport, slot_of
from ..transport.resp import pack
from . import globs, records, scripts, sites
from .cleanup import Cleanup
from .keys import Keyspace
from .options import Duration, seconds
from .servers import Servers
from .state import Claim

KINDS = FORCE_RELEASE, LOSS, TAKEOVER, DEADLOCK, LONG_WAIT = (
    "force-release", "loss", "takeover", "deadlock", "long-wait",
)  # fmt: skip
MOST_KEPT, KEPT_FOR = 1000, 7 * 86400  # of each kind
BURST, BURST_LASTS = 100, 1.0  # a session notes so many of a kind in that time, and only counts the rest
BATCH = 100
LONGEST_DETAIL = 2000
LONGEST_PAUSE = 2.0
OFFSET_LASTS = 60.0
READ_FOR = 2.0
STRAGGLERS = 0.25  # how long a quorum's majority waits for the rest

_ADD: Kind[float] = Kind(
    lambda reply, sent_at, _resent: reply / 1e6 - sent_at, scripts.HISTORY_ADD, bulky=True
)
_READ: Kind[dict[bytes, float]] = Kind(
    lambda reply, _at, _resent: {reply[i]: float(reply[i + 1]) / 1e6 for i in range(0, len(reply), 2)},
    scripts.HISTORY_READ,
    bulky=True,
)


def _key(keyspace: Keyspace, kind: str) -> bytes:
    return keyspace.stem(0) + b"history:" + kind.encode()


def _add(key: bytes, events: dict[bytes, float], offset: float | None = None) -> Request[float]:
    """`offset` is the server's clock minus ours, as the reply to an earlier one gave it.

    The script's source is sent, because it is seldom run and the process may be about to exit.
    """
    words = [b"EVAL", scripts.HISTORY_ADD.source, b"1", key, b"%d" % MOST_KEPT, b"%d" % (KEPT_FOR * 1000)]
    for text, happened in events.items():
        words += b"%d" % ((happened + (-now() if offset is None else offset)) * 1e6), text
    return Request(_ADD, slot_of(key), pack(tuple(words)))


def _read(key: bytes, age: float) -> Request[dict[bytes, float]]:
    words = b"EVALSHA", scripts.HISTORY_READ.sha, b"1", key, b"%d" % (age * 1e6)
    return Request(_READ, slot_of(key), pack(words))


def _party(owner: bytes) -> Party:
    token, host, pid, label = records.parse_owner(owner)
    return Party(host, pid, label, records.where_of(token))


def _sole_holder(value: bytes) -> Party | None:
    record = records.parse_record(value)
    return _party(record[2]) if record and record[2] != records.GROUP else None


@cache
def _user() -> str | None:
    try:
        user = getpass.getuser()
    except (OSError, KeyError, ImportError):  # a container's uid may have no name
        return f"uid {os.getuid()}" if hasattr(os, "getuid") else None
    real = os.environ.get("SUDO_USER", user)
    return _valid(user if real == user else f"{real} (as {user})")


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


class _Writer:
    """What one server has yet to be told. Each node of a quorum has its own."""

    def __init__(self, transport: Transport, cleanup: Cleanup) -> None:
        self._transport, self._cleanup = transport, cleanup
        self.unwritten: dict[bytes, dict[bytes, float]] = {}  # by key: each event, and when it happened
        self.was_refused = False
        self._is_running, self._pause = False, Wakeup()
        self._offset, self._offset_ends = 0.0, -math.inf

    def add(self, key: bytes, text: bytes, happened: float) -> None:
        events = self.unwritten.setdefault(key, {})
        events[text] = happened
        if len(events) > MOST_KEPT:
            del events[next(iter(events))]
        if not self._is_running:
            self._transport.site.runtime.spawn(self._write())

    def hurry(self) -> None:
        self._pause.set()

    def _write(self) -> Steps[None]:
        if self._is_running:
            return
        site, failures = self._transport.site, 0
        try:
            self._is_running = True
            while self.unwritten and not site.runtime.stopped:
                key, events = next(iter(self.unwritten.items()))
                batch = dict(islice(events.items(), BATCH))
                offset = self._offset if now() < self._offset_ends else None
                reply = yield from self._cleanup.counted(self._transport.request(_add(key, batch, offset), 0))
                if offset is None and not isinstance(reply, Failure):
                    # They are on record, but late by the time that connecting took. A rewrite mends that.
                    self._offset, self._offset_ends = reply, now() + OFFSET_LASTS
                    continue
                if isinstance(reply, Failure) and reply.may_pass:
                    failures, self._pause = failures + 1, Wakeup()
                    yield self._pause.until(now() + backoff(failures + 5, LONGEST_PAUSE))
                    continue
                failures, self.was_refused = 0, isinstance(reply, Failure)
                if isinstance(reply, Failure) and not self._transport.topology.closed:
                    site.log_once("history's commands", reply, "history is off")
                for text in batch:
                    events.pop(text, None)
                if not events:
                    del self.unwritten[key]
        finally:
            self._is_running = False


@dataclasses.dataclass(slots=True)
class _Burst:
    ends: float
    count: int = 0
    first_over: tuple[Event, float] | None = None  # it stands for all that are over the limit


class History:
    def __init__(
        self,
        runtime: Runtime,
        servers: Servers,
        keyspace: Keyspace,
        cleanup: Cleanup,
        new_id: Callable[[], bytes],
    ) -> None:
        self._runtime, self._servers, self._keyspace, self._new_id = runtime, servers, keyspace, new_id
        self._writers = [_Writer(transport, cleanup) for transport in servers.transports]
        self._majority = len(self._writers) // 2 + 1
        self._bursts: dict[str, _Burst] = {}
        self._is_on = True

    # Noting

    def forced(self, name: str, owner: bytes | None, reply: bool | Failure, asked_at: float) -> None:
        """`owner` is None for another library's key, whose value may be anything and is not recorded."""
        if not (reply.may_have_run if isinstance(reply, Failure) else reply):
            return
        site = sites.of_frame(sys._getframe(1)).stored.decode(errors="replace").replace(",", " ").strip()
        site = "" if "redislock/cli/" in site.replace(os.sep, "/") else site  # which tells nobody anything
        actor = Party(_valid(socket.gethostname()), os.getpid(), None, site or None, _user())
        detail = None if owner else "it was another library's key"
        if isinstance(reply, Failure):
            detail = "its outcome is unknown: no reply came"
        self._note(FORCE_RELEASE, name, actor, _party(owner) if owner else None, detail, asked_at)

    def lost(self, claim: Claim, cause: str) -> None:
        self._note(LOSS, claim.keys.name, _party(claim.owner), None, cause)

    def took_over(self, claim: Claim, owners: Sequence[bytes]) -> None:
        for owner in owners:
            self._note(TAKEOVER, claim.keys.name, _party(claim.owner), _party(owner), None)

    def deadlocked(self, claim: Claim, cycle: Cycle) -> None:
        """The cycle starts with the claim's own wait."""
        first = cycle.waits[0].holder
        holder = Party(first.host or "", first.pid or 0, first.label, first.where)
        links = [f"{records.who(each.waiter)} waits for {each.name!r}" for each in cycle.waits]
        self._note(DEADLOCK, claim.keys.name, _party(claim.owner), holder, "\n".join(links))

    def waited(self, claim: Claim, value: bytes, duration: float) -> None:
        holder, detail = _sole_holder(value), f"still waiting after {duration:.1f} s"
        detail += "" if holder else f"; the lock is {records.describe(value)}"
        self._note(LONG_WAIT, claim.keys.name, _party(claim.owner), holder, detail)

    def _note(
        self, kind: str, name: str, actor: Party, holder: Party | None, detail: str | None, at: float = 0
    ) -> None:
        if not self._is_on:
            return
        moment, burst = now(), self._bursts.get(kind)
        if not burst or moment >= burst.ends:
            burst = self._bursts[kind] = _Burst(moment + BURST_LASTS)
        burst.count += 1
        if burst.first_over:
            return
        detail = detail and detail[:LONGEST_DETAIL] + "..." * (len(detail) > LONGEST_DETAIL)
        event = Event(0, kind, name, actor, holder, detail)
        if burst.count <= (MOST_KEPT if kind == FORCE_RELEASE else BURST):
            self._queue(event, at or moment)
        else:
            burst.first_over, burst.count = (event, moment), 0
            self._runtime.call_at(burst.ends, lambda: self._sum_up(burst))

    def _sum_up(self, burst: _Burst) -> None:
        if over := burst.first_over:
            burst.first_over, burst.ends = None, 0
            self._queue(dataclasses.replace(over[0], more=burst.count), over[1])

    def _queue(self, event: Event, happened: float) -> None:
        """The id makes two like events differ, and a retry not."""
        fields = {"id": self._new_id().decode(), **dataclasses.asdict(event)}
        del fields["time"], fields["kind"]  # the score and the key have them
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        for writer in self._writers:
            writer.add(_key(self._keyspace, event.kind), text, happened)

    def turn_off(self) -> None:
        """Notes nothing more. What has been noted gets a try at once."""
        self._is_on = False
        self.hurry()

    def hurry(self) -> None:
        for burst in self._bursts.values():
            self._sum_up(burst)
        for writer in self._writers:
            writer.hurry()

    @property
    def has_noted(self) -> bool:
        return bool(self._bursts)

    @property
    def is_writing(self) -> bool:
        done = sum(not writer.unwritten for writer in self._writers)
        return done < self._majority and not self._runtime.stopped

    def flush(self, timeout: float) -> Steps[bool]:
        """Says whether what has been noted is on record."""
        deadline = now() + timeout
        self.hurry()
        while self.is_writing and now() < deadline:
            yield sleep(0.002)
        return sum(not (each.unwritten or each.was_refused) for each in self._writers) >= self._majority

    # Reading

    def read(self, pattern: str, since: Duration | None) -> Steps[list[Event]]:
        self._keyspace.glob(pattern)  # which checks it
        age = KEPT_FOR if since is None else min(seconds("since", since), KEPT_FOR)
        yield from self.flush(REPLY_TIMEOUT)

        def enough(answers: list[dict[tuple[str, bytes], float] | Failure]) -> bool:
            return sum(not isinstance(each, Failure) for each in answers) >= self._majority

        readers = [self._read_from(transport, age) for transport in self._servers.transports]
        answers = yield from self._runtime.race(readers, enough, STRAGGLERS)
        if not enough(answers):
            failure = next(each for each in answers if isinstance(each, Failure))
            doing = (
                "use the history, which is off for this user" if failure.unsupported else "read the history"
            )
            if len(readers) > 1 and not failure.unsupported:
                failure = failure._replace(message=f"most nodes failed, so it is unknown ({failure.message})")
            raise self._servers.unavailable(doing, failure)
        times: dict[tuple[str, bytes], float] = {}
        for answer in answers:
            for entry, time in () if isinstance(answer, Failure) else answer.items():
                times[entry] = min(time, times.get(entry, time))
        matches = globs.matcher(pattern)
        return sorted((each for each in _decoded(times) if matches(each.name)), key=lambda each: each.time)

    def _read_from(self, transport: Transport, age: float) -> Steps[dict[tuple[str, bytes], float] | Failure]:
        requests = [_read(_key(self._keyspace, kind), age) for kind in KINDS]
        times: dict[tuple[str, bytes], float] = {}
        for kind, reply in zip(
            KINDS, (yield from transport.request_many(requests, now() + READ_FOR)), strict=True
        ):
            if isinstance(reply, Failure):
                return reply
            times |= {(kind, text): time for text, time in reply.items()}
        if not times:  # which must not pass for "nothing happened" if nothing could have been written
            trial = yield from transport.request(_add(_key(self._keyspace, "trial"), {}), 0)
            if isinstance(trial, Failure) and trial.unsupported:
                return trial
        return times


def _decoded(times: dict[tuple[str, bytes], float]) -> Iterator[Event]:
    """Leaves out what no redislock wrote."""
    import msgspec  # here, so that a process that only takes locks never loads it

    for (kind, text), time in times.items():
        try:
            yield msgspec.convert({**msgspec.json.decode(text, type=dict), "time": time, "kind": kind}, Event)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue
