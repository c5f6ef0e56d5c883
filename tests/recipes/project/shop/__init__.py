"""The application that the recipes call. Its updates are lost unless a lock keeps them apart."""

import asyncio
import json
import os
import time

from redis import Redis

db = Redis.from_url(os.environ["SHOP_URL"])


class TryAgain(Exception):
    pass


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
    record("attempts")
    work()
    if db.lpop("failures"):
        raise TryAgain
    record("exports", account=account, held=lease.held)


def is_done(task_id):
    return db.sismember("done", task_id)


def mark_done(task_id):
    db.sadd("done", task_id)


def send_report():
    record("reports", at=time.time())
    work()


def verified_event(request):
    return json.loads(request.body)


def ship(_event, idempotency_key):
    record("shipments", event=idempotency_key)
    work()
    if db.lpop("failures"):
        raise TryAgain


def save_order(event):
    from .models import Order  # only under Django

    Order.objects.create(event=event["id"])
