"""Reaches each lazily loaded name as an attribute, which a bundler cannot see."""

import asyncio
import os

import redislock
import redislock.cache


@redislock.lock("report:{day}")
async def report(day):
    return redislock.current_lease().name


with redislock.lock("a") as lease:
    client = redislock.Client(os.environ["REDISLOCK_URL"])
    known = redislock.cache.BloomFilter(client, "known", capacity=10)
    known.build(lambda: ["price"])
    price = redislock.cache.Cache(client).get_or_load("price", lambda: 30, ttl=60, bloom=known)
    print(lease.held, price, asyncio.run(report("mon")), redislock.QuorumClient.__name__)
