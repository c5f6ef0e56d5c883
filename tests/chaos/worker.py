"""One worker process. Each line on its input is an order for its main thread; the end of its input ends it.

It writes to stderr only when something is wrong.
"""

import asyncio
import collections
import contextlib
import faulthandler
import itertools
import json
import logging
import os
import random
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

import redislock
from redislock import LockLost, LockUnavailable

from ..compat.versions import version_of
from ..support import network
from ..support.world import World, drive, real
from . import hooks
from .cached import CacheActor, make_cache
from .database import Database
from .history import Writer
from .interrupted import Interrupted
from .redis_py import RedisPyClient
from .workload import CACHED, JOBS, LOOK_EVERY, PACES, Actor, Witness


def make_client(world, orders):
    if orders["library"] == "redis-py":
        return RedisPyClient(world, orders["urls"][0])
    if len(orders["urls"]) > 1:
        return world.quorum(orders["urls"])
    more = {"confirm_release": False} if orders["library"] == "redislock" and orders["is_hasty"] else {}
    return world.client(orders["urls"][0], replicas=orders["replicas"], ttl=orders["ttl"], **more)


class Process:
    def __init__(self, orders):
        self.orders, self.label, self.folder = orders, orders["label"], Path(orders["folder"])
        self.world = World(orders["is_async"], None)
        self.client = make_client(self.world, orders)
        self.fenced = orders["library"] != "redis-py" and len(orders["urls"]) == 1
        self.cache = (
            make_cache(self.world, self.client) if CACHED.label in orders["actors"].values() else None
        )
        self.local_cache = self.cache and make_cache(self.world, self.client, local_size=100)
        self.inbox = collections.deque()
        self.acting = self.keeping = False

    def run(self, coroutine):
        (asyncio.run if self.world.is_async else drive)(coroutine)

    async def serve(self):
        """It never returns: the client stays open, so that it would go on renewing an orphan."""
        self._start_actors(self.orders["actors"])
        for serial in itertools.count(1):
            while not self.inbox:
                await self.world.sleep(LOOK_EVERY)
            order, *arguments = self.inbox.popleft()
            answer = await getattr(self, order)(*arguments)
            (self.folder / f"{self.label}.{serial}.answer").write_text(json.dumps([answer]))

    def _writer(self, label):
        return Writer(self.folder / f"{label}.history")

    def _chance(self, label):
        return random.Random(f"{self.orders['seed']} {label}")

    def _start_actors(self, paces):
        world, database, actors = self.world, Database(self.orders["database"]), []
        for label, pace in paces.items():
            tools = database, self._writer(label), self._chance(label)
            if pace == CACHED.label:
                actors.append(CacheActor(world, self.cache, self.local_cache, *tools))
            elif pace == JOBS.label:
                from .jobs import JobActor  # which the released version could not import

                actors.append(JobActor(world, self.client, label, *tools))
            else:
                actors.append(
                    Actor(world, self.client, *tools, PACES[pace], self.orders["styles"], self.fenced)
                )
        self.acting = True
        self.actors = [world.spawn(self._keep_acting(actor)) for actor in actors]

    async def _keep_acting(self, actor):
        while self.acting:
            try:
                await actor.step()
            except Exception:
                traceback.print_exc()
                return
            if self.orders["think"]:
                await self.world.sleep(self.orders["think"])

    def _witness(self, label, lease):
        fences = lease.fences if self.fenced else {lease.name: 0}
        return Witness(self._writer(label), lease, fences, "exclusive", time.monotonic())

    # The orders

    async def wind_down(self):
        self.acting = False
        for actor in self.actors:
            await actor
        stats = self.client.stats()
        if stats["held"] or stats["waiting"]:
            print(f"an idle client still has holds: {stats}", file=sys.stderr)

    async def keep(self, ttl, prefix):
        """Holds a name of its own until `let_go`, and returns that name."""
        name, self.kept = f"{prefix}{self.label}", None
        while not self.kept:
            try:
                self.kept = await self.client.lock(name, ttl=ttl).acquire()
            except LockUnavailable:  # after an eviction, a longer ttl is refused for longer
                await self.world.sleep(LOOK_EVERY)
        self.keeping = True
        self.keeper = self.world.spawn(self._watch(self._witness(f"{self.label}-keeper", self.kept)))
        return name

    async def _watch(self, witness):
        while witness.look() and self.keeping:
            await self.world.sleep(LOOK_EVERY)
        witness.before_release()
        try:
            await self.kept.release()
        except LockLost:
            witness.after_loss()

    async def hold_until_killed(self, name, takeover):
        while True:
            try:
                return (await self.client.lock(name, ttl=15, takeover=takeover).acquire()).token
            except LockUnavailable:  # for one ttl after an eviction
                await self.world.sleep(LOOK_EVERY)

    async def covet(self, names, ttl):
        """Asks once for each name that another worker keeps. If it gets one, the history shows that."""
        await self.world.gather(self._try(name, ttl) for name in names if name != self.kept.name)

    async def _try(self, name, ttl):
        with contextlib.suppress(LockLost, LockUnavailable):
            if lease := await self.client.lock(name, ttl=ttl).try_acquire():
                witness = self._witness(f"{self.label}-rival-of-{name}", lease)
                witness.look()
                witness.before_release()
                await lease.release()

    async def let_go(self):
        self.keeping = False
        await self.keeper

    async def suffer_signals(self, seconds, seed):
        cache, writer = self.cache and real(self.cache), self._writer(f"{self.label}-main")
        styles = self.orders["styles"]
        return Interrupted(real(self.client), cache, writer, self._chance(seed), styles, self.fenced).suffer(
            seconds
        )

    async def fork(self, with_hooks, label, paces):
        """The child works with the client that it inherits, until `reap`."""
        stop, self.child_stop = os.pipe()
        self.child = hooks.fork(with_hooks)
        if self.child:
            return os.close(stop)
        try:
            os.close(self.child_stop)
            self.run(self._be_child(stop, label, paces))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    async def _be_child(self, stop, label, paces):
        # If the parent's lease says `held` here too, the history shows two holders.
        if (witness := self._witness(label, self.kept)).look():
            witness.before_release()
        with contextlib.suppress(LockLost):
            await self.kept.release()  # as leaving a block would; the parent must keep it
        self.inherited = self.actors  # if they were collected here, they would write in the parent's history
        self._start_actors(paces)
        while not select.select([stop], [], [], 0)[0]:
            await self.world.sleep(LOOK_EVERY)
        await self.wind_down()

    async def reap(self):
        os.close(self.child_stop)
        while not (ended := os.waitpid(self.child, os.WNOHANG))[0]:
            await self.world.sleep(LOOK_EVERY)
        if ended[1]:
            print(f"its child ended with {os.waitstatus_to_exitcode(ended[1])}", file=sys.stderr)


def read_input(inbox):
    for line in sys.stdin:
        inbox.append(json.loads(line))
    os.killpg(os.getpid(), signal.SIGKILL)  # it leads its own group, which holds any child too


def main():
    logging.basicConfig(level=logging.ERROR)
    faulthandler.enable()
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    orders = json.loads(sys.argv[1])
    if orders["library"] == "released":
        assert version_of(redislock.__file__) == "old", f"it imported {redislock.__file__}"
    if orders["address"]:
        network.connect_from(orders["address"])
    process = Process(orders)
    threading.Thread(target=read_input, args=(process.inbox,), daemon=True).start()
    process.run(process.serve())
