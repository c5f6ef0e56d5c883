"""What one thread or task does: take a lock in some style, work under it, and write down what it saw."""

import contextlib
import math
import sys
import time
from typing import NamedTuple

import redislock
from redislock import LockLost, LockTimeout, LockUnavailable

from .history import BROKEN, ENDED, HOLDING, LAPSED

TTL = 1.0
PERMITS = 2
LOOK_EVERY = 0.02
KEPT = "kept-"  # begins the name of a lease that is held through a fault, and must not be lost in it
RISKED = "risked-"  # the same, for a fault that may take it away
FALSE_DEADLOCK = "a Deadlock, though locks are taken in one order"
# For each style: how often it is chosen, the names that it uses, and how many may hold one at once.
STYLES = {
    "exclusive": (6, "mutex", 1),
    "fenced": (1, "mutex", 1),
    "reentrant": (1, "mutex", 1),
    "call": (1, "mutex", 1),
    "lock_all": (1, "mutex", 1),
    "writer": (1, "shared", 1),
    "reader": (3, "shared", math.inf),
    "semaphore": (4, "permits", PERMITS),
}


class Pace(NamedTuple):
    """A group of names, and how its actors behave."""

    label: str
    actors: int  # in each worker
    mutexes: int
    ttl: float
    longest_work: float
    takeover: float | None = None

    def names(self, kind):
        # The braces put a name's other keys in its slot.
        return [f"{{{self.label}-{kind}-{n}}}" for n in range(self.mutexes if kind == "mutex" else 1)]


BUSY = Pace("busy", actors=3, mutexes=8, ttl=TTL, longest_work=0)
SLOW = Pace("slow", actors=2, mutexes=2, ttl=TTL, longest_work=0.02)
LASTING = Pace("lasting", actors=1, mutexes=2, ttl=6, longest_work=0.1)  # its leases outlive a failover
CACHED = Pace("cached", actors=2, mutexes=0, ttl=TTL, longest_work=0)  # its actors are in cached.py
STANDBY = Pace("standby", actors=1, mutexes=2, ttl=3, longest_work=0.1, takeover=1.5)
JOBS = Pace("jobs", actors=2, mutexes=0, ttl=TTL, longest_work=0)  # its actors are in jobs.py
NESTED = Pace("nested", actors=1, mutexes=2, ttl=TTL, longest_work=0.02)  # holds a lock while it waits
PACES = {pace.label: pace for pace in (BUSY, SLOW, LASTING, CACHED, STANDBY, NESTED, JOBS)}


def names_of(pace, styles):
    return sorted({name for style in styles for name in pace.names(STYLES[style][1])})


def call_log(name):
    return f"calls:{name}"


def lock_for(client, style, names, **options):
    if style == "lock_all":
        return client.lock_all(names, **options)
    if style == "semaphore":
        return client.semaphore(names[0], PERMITS, **options)
    return client.lock(names[0], shared=style == "reader", **options)


@contextlib.contextmanager
def reporting_deadlock():
    try:
        yield
    except getattr(redislock, "Deadlock", ()) as error:  # the release has none
        print(f"{str(error)[:1500]}\n{FALSE_DEADLOCK}", file=sys.stderr)


class Witness:
    """Records for how long one lease said `held`. It never claims more than the lease did."""

    def __init__(self, writer, lease, fences, style, asked, takeover=None):
        self.writer, self.lease, self.fences = writer, lease, fences
        self.style, self.asked = style, asked
        self.start = time.monotonic()
        self.seen = self.promised = 0.0
        self.most = (
            takeover * 2 / 3 if takeover else math.inf
        )  # that it can promise: its connection may close

    def _record(self, state, until):
        if self.seen:
            for name, fence in self.fences.items():
                self.writer.write(name, self.style, self.asked, self.start, state, until, fence)

    def look(self):
        moment = time.monotonic()  # first, so that a pause between the two can only shorten the claim
        if not (remaining := min(self.lease.remaining, self.most)):
            return False
        self.seen = moment
        if moment + remaining > self.promised + LOOK_EVERY:
            self.promised = moment + remaining
            self._record(HOLDING, self.promised)
        return True

    def before_release(self):
        if self.look():
            self._record(ENDED, self.seen)
        else:
            self._record(*((BROKEN, self.seen) if self._too_soon() else (LAPSED, self.promised)))

    def after_loss(self):
        """The release itself may be what finds the key gone."""
        if self._too_soon():
            self._record(BROKEN, self.seen)

    def _too_soon(self):
        return time.monotonic() < self.promised


class Actor:
    def __init__(self, world, client, database, writer, random, pace, styles, fenced):
        self.world, self.client, self.database, self.writer = world, client, database, writer
        self.random, self.pace, self.fenced = random, pace, fenced
        self.styles = [style for style in styles for _ in range(STYLES[style][0])]
        self.names = {style: pace.names(STYLES[style][1]) for style in styles}

    async def step(self):
        with reporting_deadlock():
            if self.pace is NESTED and self.random.random() < 0.7:
                return await self._hold(self._nest(), timeout=None)
            style = self.random.choice(self.styles)
            names = self.random.sample(self.names[style], 2 if style == "lock_all" else 1)
            return await self._hold([(style, names)], timeout=self.random.choice([0, 0.01, *[10] * 8]))

    def _nest(self):
        """Two or three locks, always in this order."""
        order = [("exclusive", [name]) for name in self.names["exclusive"]]
        order += [
            (style, self.names[style]) for style in ("semaphore", self.random.choice(["reader", "writer"]))
        ]
        return sorted(self.random.sample(order, self.random.randint(2, 3)), key=order.index)

    async def _hold(self, locks, timeout):
        """Takes each inside the one before, and works under the last."""
        (style, names), *inner = locks
        asked, witness = time.monotonic(), None
        if self.pace is not BUSY:  # faults pick their victims among the others
            self.writer.write(names[0], style, asked)
        more = {"takeover": self.pace.takeover} if self.pace.takeover else {}
        try:
            async with lock_for(
                self.client, style, names, ttl=self.pace.ttl, timeout=timeout, **more
            ) as lease:
                fences = lease.fences if self.fenced else dict.fromkeys(names, 0)
                witness = Witness(self.writer, lease, fences, style, asked, **more)
                try:
                    witness.look()
                    if inner:
                        await self._hold(inner, timeout)
                    else:
                        await self._body(style, names[0], lease, witness)
                finally:
                    witness.before_release()
        except LockLost:
            if witness:
                witness.after_loss()
        except LockTimeout:
            pass
        except LockUnavailable:
            await self.world.sleep(LOOK_EVERY)

    async def _body(self, style, name, lease, witness):
        fence = witness.fences[name]
        if style == "reentrant":
            async with self.client.lock(name, reentrant=True) as inner:
                assert inner.token == lease.token, "re-entry took another lease"
        value = self.database.read(name, fence) if style == "fenced" else None
        await self._work(style, lease, witness)
        # Neither write asks whether the lease still holds: stopping a stale one is the guard's job.
        if value is not None:
            self.database.write(name, fence, value + 1)
        if style == "call":
            await lease.call("RPUSH", call_log(name), fence)

    async def _work(self, style, lease, witness):
        duration = self.random.uniform(0, self.pace.longest_work)
        if self.pace is SLOW and self.random.random() < 0.01:
            duration = self.random.uniform(0.4, 1.3) * self.pace.ttl  # needs renewal
        if self.pace is NESTED and style == "writer" and self.random.random() < 0.03:
            duration = self.random.uniform(1.2, 1.8)  # the others look for a deadlock after a second
        end = time.monotonic() + duration
        while (left := end - time.monotonic()) > 0 and witness.look():
            await self.world.sleep(min(left, LOOK_EVERY))
        if self.pace is LASTING:
            with contextlib.suppress(LockUnavailable):
                await lease.extend(self.pace.ttl / 2)  # waits out a failover, and asks the new primary
