"""Raises from a real signal handler, at random moments, through the operations; then looks at the damage."""

import asyncio
import collections
import contextlib
import errno
import faulthandler
import gc
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import redislock
from redislock import LockTimeout

from ..support.alone import alone
from ..support.deployments import Independent, Replicated
from ..support.twins import cache_of, outcome, returning
from ..support.world import World, real
from .operations import GROUPS, TTL, AsyncOperations, Operations

CASES = [(group, replicas) for group in GROUPS for replicas in (0, 1) if (group, replicas) != ("quorum", 1)]
SETTLING = TTL + 3  # an interrupted call may leave a key behind, if nothing renews it
HANG = 10  # seconds without progress


class SoftTimeLimit(Exception):
    pass


EXCEPTIONS = [
    KeyboardInterrupt,
    SoftTimeLimit,
    lambda: TimeoutError("the caller's own time limit"),
    lambda: OSError(errno.ECONNRESET, "the caller's own error"),
]


def run_storm(is_async, group, replicas, signals, seed):
    """Fails, with the place of each signal that did harm, unless the library came through."""
    with Independent(3) if group == "quorum" else Replicated(replicas) as deployment:
        world, nodes = World(is_async, deployment.servers[0]), getattr(deployment, "urls", None)
        alone(weather, world, group, nodes, signals, seed, within=100)


async def weather(world, group, nodes, signals, seed):
    storm = Storm(world, group, nodes, seed)
    await storm.run(signals)
    assert not storm.problems, storm.report()


def place(frame):
    return " < ".join(
        f"{'/'.join(Path(each.f_code.co_filename).parts[-2:])}:{line} {each.f_code.co_name}"
        for each, line in itertools.islice(traceback.walk_stack(frame), 2)
    )


class Alarm:
    """Raises once, inside one of the `targets`."""

    def __init__(self, *targets):
        self.targets = {target.__code__ for target in targets}
        self.pending = self.raised = self.place = None
        signal.signal(signal.SIGALRM, self._handle)

    def arm(self, exception, delay):
        gc.disable()  # Python swallows what is raised in a finalizer, and a collection runs anyone's
        self.pending, self.raised, self.place = exception, None, None
        signal.setitimer(signal.ITIMER_REAL, max(delay, 1e-5))

    def disarm(self):
        self.pending = None
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.enable()

    def _handle(self, _number, frame):
        if self.pending is None:
            return
        for each, _ in traceback.walk_stack(frame):
            if each.f_code in self.targets:
                self.place, self.raised, self.pending = place(frame), self.pending, None
                raise self.raised
            if each.f_globals.get("__name__", "").startswith(("asyncio.", "_weakrefset", "logging")):
                break  # these swallow what is raised in them; no library can help that
        signal.setitimer(signal.ITIMER_REAL, random.uniform(5e-5, 2e-4))


class Storm(logging.Handler):
    def __init__(self, world, group, nodes, seed):
        super().__init__(logging.ERROR)
        self.world, self.group, self.nodes, self.random = world, group, nodes, random.Random(seed)
        self.client, self.observer = self.new_client(world), self.new_client(world)
        self.operations = (AsyncOperations if world.is_async else Operations)(real(self.client))
        self.alarm = Alarm(self.repeat, self.repeat_async)
        self.names = map("name:{}".format, itertools.count())  # a signal would end a generator
        self.name = next(self.names)
        self.problems = collections.Counter()
        self.interrupted = {}  # by name: where the signal came
        self.exceptions = []  # kept, as error trackers do, so no clean-up can rest on their frames going
        self.over, self.checked = False, 0

    def new_client(self, world):
        return world.quorum(self.nodes, ttl=TTL) if self.nodes else world.client(ttl=TTL)

    def emit(self, record):
        self.problems[f"logged {record.msg[:60]!r}: {record.exc_info and record.exc_info[1]!r}"] += 1

    def blame(self, problem, name):
        self.problems[f"{problem}; {self.interrupted.get(name, 'no signal on this name')}"] += 1

    def report(self):
        return "".join(f"\n{count:4} x {problem}" for problem, count in self.problems.most_common(25))

    def report_a_hang(self):
        seen = None
        while seen != (seen := (self.name, self.checked)):
            time.sleep(HANG)
        print("It hangs. The last signals:", *list(self.interrupted.values())[-3:], sep="\n", file=sys.stderr)
        print(f"Then one at {self.alarm.place}{self.report()}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback()
        os._exit(1)

    async def run(self, signals):
        threading.Thread(target=self.report_a_hang, daemon=True).start()
        for logger in ("redislock", "asyncio"):
            logging.getLogger(logger).addHandler(self)
        redislock.configure(self.world.server.url, ttl=TTL)
        threading.excepthook = lambda end: self.problems.update([f"a thread died of {end.exc_value!r}"])
        sys.unraisablehook = lambda end: self.problems.update([f"a finalizer raised {end.exc_value!r}"])
        if self.group == "cache":
            await outcome(self.world, self.operations.start_cache())
        lease = await self.client.lock("bystander", ttl=2 * TTL).acquire()
        bystander = self.world.spawn(self.stand_by(lease))
        threading.Thread(target=self.contend, daemon=True).start()

        durations = {operation: await self.measure(operation) for operation in GROUPS[self.group]}
        for operation in itertools.islice(itertools.cycle(durations), signals):
            await self.interrupt(operation, self.random.uniform(0, 2 * durations[operation]))
        self.over = True
        await bystander

        await self.look_for_orphans()
        self.exceptions.clear()
        gc.collect()  # what their frames kept alive must go quietly
        await lease.extend(2 * TTL)  # both raise if it was lost
        await lease.release()

    async def measure(self, operation):
        durations = []
        for _ in range(5):
            began = time.perf_counter()
            await outcome(self.world, getattr(self.operations, operation)(next(self.names)))
            durations.append(time.perf_counter() - began)
        return sorted(durations)[2]

    def repeat(self, operation, exception, delay):
        self.alarm.arm(exception, delay)
        while not self.alarm.raised:
            self.name = next(self.names)
            operation(self.name)

    async def repeat_async(self, operation, exception, delay):
        self.alarm.arm(exception, delay)
        while not self.alarm.raised:
            self.name = next(self.names)
            await operation(self.name)

    async def interrupt(self, operation, delay):
        exception, caught = self.random.choice(EXCEPTIONS)(), None
        repeat = self.repeat_async if self.world.is_async else self.repeat
        try:
            await outcome(self.world, repeat(getattr(self.operations, operation), exception, delay))
        except BaseException as error:
            caught = error
        self.alarm.disarm()
        self.exceptions.append(caught)
        self.interrupted[self.name] = f"{operation}, {type(exception).__name__} at {self.alarm.place}"
        if caught is not exception:
            self.blame(f"became {caught!r}" if caught else "swallowed", self.name)
        await outcome(self.world, self.operations.release_what_is_owned())
        # Only sometimes, because using the name again might be what frees it.
        if self.random.random() < 0.5:
            with contextlib.suppress(LockTimeout):
                await self.use_again(self.name, timeout=0.05)

    async def use_again(self, name, timeout):
        use = self.operations.miss if self.group == "cache" else self.operations.block
        try:
            await outcome(self.world, use(name, timeout=timeout))
        except LockTimeout:
            raise
        except redislock.LockError as error:
            self.blame(f"{type(error).__name__} at the next use", name)

    async def stand_by(self, lease):
        """Another thread or task on the same client, which no signal reaches."""
        for count in itertools.count(1):
            try:
                async with self.client.lock("bystander's own", ttl=2 * TTL):
                    if not self.nodes:
                        assert await lease.call("INCR", "bystander's count") >= count
            except Exception as error:
                self.problems[f"the bystander got {error!r}"] += 1
                return
            if self.over:
                return
            await self.world.sleep(0.003)

    def contend(self):
        rival = real(self.new_client(World(False, self.world.server)))
        while not self.over:
            name, self.operations.contested = self.operations.contested, None
            if name:
                with contextlib.suppress(LockTimeout), rival.lock(name, timeout=0.05):
                    time.sleep(0.002)
            time.sleep(0.001)

    async def look_for_orphans(self):
        deadline = time.monotonic() + SETTLING
        stuck = set()
        while (held := await self.held_names()) and time.monotonic() < deadline:
            await self.world.sleep(0.05)
        for name in held:
            stuck.add(name := ":".join(name.split(":")[:2]))
            self.blame("still renewed", name)

        elsewhere = self.group == "cache" and cache_of(self.world, self.observer)
        for name in self.interrupted.keys() - stuck:
            timeout = max(deadline - time.monotonic(), 0.25)
            problem, self.checked = "still renewed", self.checked + 1
            try:
                if elsewhere:
                    await elsewhere.write(name, returning(self.world, 1), timeout=timeout)
                problem = "blocks its own process"
                await self.use_again(name, timeout)
            except LockTimeout:
                self.blame(problem, name)

        if not self.problems:  # then only the bystander's lease is left
            await self.world.until(lambda: self.client.stats()["held"] + self.client.stats()["waiting"] == 1)
        if redislock.current_lease() and not self.problems:
            self.blame("still the current lease", redislock.current_lease().name)

    async def held_names(self):
        return {info.name async for info in self.observer.list("name:*")}


def end_loops(url, rounds, seed):
    """Ctrl-C, or a handler that calls `sys.exit()`, wherever the library is running, callbacks included."""
    client, chance, package = redislock.AsyncClient(url, ttl=TTL), random.Random(seed), redislock.__path__[0]
    raised = []

    def handle(_number, frame):
        if frame.f_code.co_filename.startswith(package):
            raised.append(chance.choice([KeyboardInterrupt, SystemExit])(place(frame)))
            raise raised[-1]
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(5e-5, 2e-4))

    async def main(number):
        for count in itertools.count():
            assert len(raised) == number, f"swallowed: {raised[-1]!r}"
            async with client.lock(f"name:{number}:{count}"):
                if count == 1:
                    gc.disable()  # see Alarm
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-4, 1e-3))

    signal.signal(signal.SIGALRM, handle)
    for number in range(rounds):
        try:
            asyncio.run(main(number))
        except (KeyboardInterrupt, SystemExit) as error:
            assert error is raised[number]
        gc.enable()
