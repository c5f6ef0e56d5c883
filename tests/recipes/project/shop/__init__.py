"""The application that the recipes call. Its updates are lost unless a lock keeps them apart."""

import asyncio
import json
import os
import time

from redis import Redis

db = Redis.from_url(os.environ["REDISLOCK_URL"])


def record(key, **fields):
    db.rpush(key, json.dumps({"pid": os.getpid(), **fields}))


def paused():
    return db.set("pause", "begun", xx=True)


def work():
    time.sleep(0.002)
    while paused():
        time.sleep(0.01)


def sell(sku, lease):
    sold = int(db.get(f"sold:{sku}") or 0)
    work()
    return _save(sku, sold + 1, lease)


async def sell_async(sku, lease):
    sold = int(db.get(f"sold:{sku}") or 0)
    await asyncio.sleep(0.002)
    while paused():
        await asyncio.sleep(0.01)
    return _save(sku, sold + 1, lease, loop=type(asyncio.get_running_loop()).__module__.partition(".")[0])


def _save(sku, sold, lease, **fields):
    db.set(f"sold:{sku}", sold)
    record("sales", fence=lease.fence, **fields)
    return sold


def export(account, lease):
    work()
    record("exports", account=account, held=lease.held)
