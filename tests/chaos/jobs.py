"""An actor that puts and does jobs and writes rows behind the cache, and the checks of what it did.

Its leases go into the history like any lock's. The rest goes into a ledger on the database's server.
"""

import bisect
import contextlib
import itertools
import json
import math
import time
from collections import defaultdict
from typing import NamedTuple

from redislock import Client, LockError, LockLost, LockTimeout
from redislock.cache import Cache
from redislock.jobs import AsyncQueue, AsyncWriteBehind, Queue, WriteBehind

from ..support.jobs import twin
from ..support.world import drive, real
from .cached import make_cache
from .checker import STALE_FOR
from .history import BROKEN, LAPSED
from .workload import LOOK_EVERY, TTL, Witness

JOB = "job-"  # begins the name under which the history has a job's lease
KEYS, ROWS = ([f"{kind}-{n}" for n in range(4)] for kind in ("key", "behind"))
OF_QUEUE = {"ttl": TTL, "max_attempts": 3, "retry_delay": 0.01}
OF_BEHIND = {"lease_ttl": TTL, "delay": 0.02, "retry_delay": 0.01}
PUT, DONE, DEAD, SET, READ = "put", "done", "dead", "set", "read"
BEFORE_A_LOSS, AFTER_A_LOSS = 10.0, 1.0  # what began this near to a loss of data may have been in it

# As docs/jobs.md advises: a worker that was paused in `save_many` must not undo its successor's save.
_SAVE = """
if tonumber(ARGV[1]) >= tonumber(redis.call('HGET', KEYS[1], 'version') or 0) then
  redis.call('HSET', KEYS[1], 'version', ARGV[1], 'value', ARGV[2])
end
"""


class Act(NamedTuple):
    kind: str
    name: str  # a job's key, or its value if it has none; or a row
    value: str
    began: float
    ended: float  # infinite until it has been acknowledged


class Ledger:
    def __init__(self, database):
        self._db = database._db

    def note(self, kind, name, value, began, ended=math.inf):
        self._db.hset("ledger", f"{kind} {value} {began}", json.dumps([kind, name, value, began, ended]))

    @contextlib.contextmanager
    def noting(self, kind, name, value):
        self.note(kind, name, value, began := time.monotonic())
        yield
        self.note(kind, name, value, began, time.monotonic())

    def acts(self):
        return [Act(*json.loads(each)) for _, each in self._db.hscan_iter("ledger", count=5000)]

    def save_many(self, rows):
        for row, value in rows.items():
            self._db.eval(_SAVE, 1, row, rows.versions[row], value)

    def row(self, row):
        return self._db.hget(row, "value") or ""


class Failed(Exception):
    """On purpose."""


class JobActor:
    def __init__(self, world, client, label, database, writer, random):
        self.world, self.writer, self.random, self.ledger = world, writer, random, Ledger(database)
        self.values = (f"{label}:{n}" for n in itertools.count())
        self.cache = make_cache(world, client)
        queue, behind = (AsyncQueue, AsyncWriteBehind) if world.is_async else (Queue, WriteBehind)
        save = self._save if world.is_async else lambda rows: drive(self._save(rows))
        self.queue = twin(world, queue(real(client), "{chaos}", **OF_QUEUE))
        self.behind = twin(world, behind(real(self.cache), "behind", save, **OF_BEHIND))

    async def step(self):
        of_rows = self._set, self._read, lambda: self.behind.run(0)
        for action in (self._put, self._work, self._work, self._bury, *of_rows):
            with contextlib.suppress(LockError, Failed):
                await action()
        await self.world.sleep(0.005)

    async def _put(self):
        value, key = next(self.values), self.random.choice([*KEYS, *[None] * 4])
        with self.ledger.noting(PUT, key or value, value):
            await self.queue.put(value, key=key, delay=self.random.choice([0, 0, 0, 0.05]))

    async def _work(self):
        asked, witness = time.monotonic(), None
        try:
            async with self.queue.take(self.random.choice([0, 0.01])) as job:
                name = job.key or job.value
                witness = Witness(self.writer, job.lease, {JOB + name: job.lease.fence}, "exclusive", asked)
                try:
                    until = asked + (1.5 * TTL if self.random.random() < 0.003 else 0.03)
                    while witness.look() and time.monotonic() < until:
                        await self.world.sleep(LOOK_EVERY)
                    if self.random.random() < 0.2:
                        raise Failed
                    self.ledger.note(DONE, name, job.value, asked, time.monotonic())
                finally:
                    witness.before_release()
        except LockLost:
            witness.after_loss()

    async def _bury(self):
        """Or a loss of data, however much later, would take the evidence."""
        for job in await self.queue.dead() if self.random.random() < 0.1 else ():
            self.ledger.note(DEAD, "", json.loads(job.data), 0)
            await self.queue.drop(job.id)

    async def _set(self):
        row, value = self.random.choice(ROWS), next(self.values)
        with self.ledger.noting(SET, row, value):
            await self.behind.set(row, value, ttl=self.random.choice([0.01, 60]))

    async def _save(self, rows):
        await self.world.sleep(self.random.uniform(0, 0.02))
        if self.random.random() < 0.1:
            raise Failed
        self.ledger.save_many(rows)

    async def _read(self):
        row, began = self.random.choice(ROWS), time.monotonic()
        if self.random.random() < 0.2:
            await self.cache.invalidate(row)
        # While Redis is down, the database is all that there is to read, and it is behind.
        value = await self.cache.get_or_load(row, lambda: self.ledger.row(row), ttl=0.02, fallback=None)
        if value is not None:
            self.ledger.note(READ, row, value, began, time.monotonic())


def drain(run):
    """Once the workers are idle: does the jobs that are left, saves the rows, and checks the ledger."""
    ledger = Ledger(run.database)
    with Client(run.scenario.urls()[0], ttl=run.fleet.orders["ttl"]) as client:
        queue, saves = Queue(client, "{chaos}", **OF_QUEUE), Queue(client, "behind")
        behind = WriteBehind(cache := Cache(client), "behind", ledger.save_many, **OF_BEHIND)

        def is_empty():
            with contextlib.suppress(LockError):  # as for a ttl after an eviction
                behind.flush()
                with contextlib.suppress(LockTimeout):
                    while True:
                        with queue.take(0) as job:
                            ledger.note(DONE, job.key or job.value, job.value, time.monotonic())
                return not any(queue.counts()[:3] + saves.counts())
            return False

        run.expect(is_empty, "the jobs to be done")
        dead = [json.loads(job.data) for job in queue.dead(10**6) if queue.drop(job.id)]
        cached = {row: cache.get_or_load(row, lambda row=row: ledger.row(row), ttl=1) for row in ROWS}
    acts, ended = ledger.acts(), time.monotonic()
    dead = {*dead, *(act.value for act in acts if act.kind == DEAD)}
    check_jobs(run.verdict, acts, dead, run.excuses)
    check_rows(run.verdict, acts, {row: (ledger.row(row), cached[row]) for row in ROWS}, ended, run.excuses)
    run.outcome.figures.update(f"jobs {act.kind}" for act in acts if act.kind in (PUT, DONE))
    run.outcome.figures.update(f"rows {act.kind} behind" for act in acts if act.kind in (SET, READ))
    run.outcome.figures["jobs dead"] += len(dead)


def may_stay(key, excuses):
    """Receipts and records of order, which expire; and what a loss of data has cut off from the rest."""
    kinds = [
        "jobs-receipt",
        "unsaved-order",
        *["jobs", "jobs-dead", "unsaved"] * bool(excuses.data_lost),
    ]
    return any(f"}}{kind}:" in key for kind in kinds)


def excuse_leases(verdict, leases, excuses):
    """A job's lease is not written back after a restart. Its overlaps are never excused."""
    for lease in leases:
        if lease.name.startswith(JOB) and lease.state == BROKEN and _was_lost(lease.asked, excuses):
            lease.state = LAPSED
            verdict.foreseen["job leases lost with the server's data"] += 1


def _was_lost(moment, excuses, seen_at=math.inf):
    spans = [span for span in excuses.data_lost if span[0] <= seen_at]
    return any(began - BEFORE_A_LOSS <= moment <= ended + AFTER_A_LOSS for began, ended in spans)


def _fail(verdict, check, act, example, excuses, seen_at=math.inf):
    if _was_lost(act.began, excuses, seen_at):
        verdict.foreseen[f"{check}, with the server's data"] += 1
    else:
        verdict.fail(check, example)


def check_jobs(verdict, acts, dead, excuses):
    """Each acknowledged job is done or dead, or so is one with its key that may have been put after it."""
    puts = {act.value: act for act in acts if act.kind == PUT}
    latest = defaultdict(float)
    for value in [*dead, *(act.value for act in acts if act.kind == DONE)]:
        put = puts[value]
        latest[put.name] = max(latest[put.name], put.ended if put.ended < math.inf else put.began + 60)
    for put in puts.values():
        if put.ended < math.inf and latest[put.name] < put.began:
            _fail(verdict, "job lost", put, put, excuses)


def check_rows(verdict, acts, finals, ended, excuses):
    """`finals` has each row's last value in the database and in the cache."""
    for row, (stored, cached) in finals.items():
        sets = sorted((act for act in acts if act.kind == SET and act.name == row), key=lambda act: act.ended)
        ends, by_value = [act.ended for act in sets], {act.value: act for act in sets}
        newest = list(itertools.accumulate(sets, lambda a, b: b if b.began > a.began else a))

        def newer(value, moment, ends=ends, by_value=by_value, newest=newest):
            """A set that began after that of the value had returned, and had itself returned by then."""
            count, since = bisect.bisect_left(ends, moment), by_value[value].ended if value else 0
            return newest[count - 1] if count and newest[count - 1].began > since else None

        if last := newer(stored, ended):
            _fail(verdict, "last write not saved", last, [stored, last], excuses)
        elif stored != cached:
            _fail(verdict, "cache and database differ", newest[-1], [row, stored, cached], excuses)
        for read in (act for act in acts if act.kind == READ and act.name == row):
            if write := newer(read.value, read.began):
                cut_off = any(a <= read.ended and read.began <= b + STALE_FOR for a, b in excuses.partitions)
                if cut_off and not newer(read.value, read.began - STALE_FOR):
                    verdict.foreseen[f"reads stale by under {STALE_FOR:g} s in a partition"] += 1
                else:
                    _fail(verdict, "read older than a set", write, [write, read], excuses, read.ended)
