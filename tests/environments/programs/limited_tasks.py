"""Tasks that use the library until their soft time limit interrupts them, wherever they then are."""

import itertools
import os

import redis
from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded

import redislock
from redislock.cache import BloomFilter, Cache

URL, TTL = os.environ["REDISLOCK_URL"], 1.5
app = Celery(broker=f"{URL}/1")
db, client = redis.Redis.from_url(URL), redislock.Client(URL, ttl=TTL)
cache, known = Cache(client, lease_ttl=TTL), BloomFilter(client, "known", capacity=1000)
known.build(list)  # so the pool is forked from a process that has used the library
KEYS = [str(number) for number in range(200)]


def block(name):
    with redislock.lock(name, ttl=TTL):
        pass


OPERATIONS = [
    block,
    client.lock("{name}")(lambda name: None),
    lambda name: block("busy"),
    lambda name: cache.get_or_load(name, lambda: 1, ttl=5),
    lambda name: cache.write(name, lambda: 1),
    lambda name: known.add_many(KEYS),
]


@app.task(soft_time_limit=0.25)
def work(number):
    name = None
    try:
        for count in itertools.count():
            name = f"task:{number}:{count}"
            OPERATIONS[number % len(OPERATIONS)](name)
    except SoftTimeLimitExceeded:
        db.rpush("interrupted", name)
