"""One worker process. A line on its input stops its actors; the end of its input ends it.

It writes to stderr only when something is wrong.
"""

import asyncio
import json
import logging
import os
import random
import sys
import threading
import traceback
from pathlib import Path

from ..support.world import World, drive
from .cached import CacheActor, make_cache
from .database import Database
from .history import Writer
from .redis_py import RedisPyClient
from .workload import CACHED, PACES, Actor


def make_client(world, orders):
    if orders["library"] == "redis-py":
        return RedisPyClient(world, orders["urls"][0])
    if len(orders["urls"]) > 1:
        return world.quorum(orders["urls"])
    return world.client(orders["urls"][0], replicas=orders["replicas"])


async def keep_acting(world, actor, stopping, think):
    while not stopping.is_set():
        try:
            await actor.step()
        except Exception:
            traceback.print_exc()
            return
        if think:
            await world.sleep(think)


async def work(world, orders, stopping):
    client, database = make_client(world, orders), Database(orders["database"])
    fenced = orders["library"] == "redislock" and len(orders["urls"]) == 1
    cache = make_cache(world, client) if CACHED.label in orders["actors"].values() else None
    actors = []
    for label, pace in orders["actors"].items():
        writer = Writer(Path(orders["folder"], f"{label}.history"))
        chance = random.Random(f"{orders['seed']} {label}")
        if pace == CACHED.label:
            actors.append(CacheActor(world, cache, database, writer, chance))
        else:
            actors.append(
                Actor(world, client, database, writer, chance, PACES[pace], orders["styles"], fenced)
            )
    await world.gather(keep_acting(world, actor, stopping, orders["think"]) for actor in actors)
    stats = client.stats()
    if stats["held"] or stats["waiting"]:
        print(f"an idle client still has holds: {stats}", file=sys.stderr)
    Path(orders["folder"], f"{orders['label']}.idle").touch()
    while True:  # the client stays open, so that it would go on renewing an orphan
        await world.sleep(1)


def obey_input(stopping):
    for _ in sys.stdin:
        stopping.set()
    os._exit(0)


def main():
    logging.basicConfig(level=logging.ERROR)
    orders, stopping = json.loads(sys.argv[1]), threading.Event()
    threading.Thread(target=obey_input, args=(stopping,), daemon=True).start()
    world = World(orders["is_async"], None)
    (asyncio.run if world.is_async else drive)(work(world, orders, stopping))


if __name__ == "__main__":
    main()
