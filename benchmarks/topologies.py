"""A cluster, a primary with a replica, a quorum, and a longer round trip."""

import asyncio
from contextlib import contextmanager

import pottery
import redis
import redis.asyncio

import redislock
from redislock.testing import Server
from tests.support.deployments import Cluster, Independent, Replicated, Sentinel

from . import lone, workloads
from .delay import delayed
from .harness import Row

ASYNC_PEER, PEER = "redis-py asyncio Lock", "redis-py Lock"


def async_row(title, runner, url, peer, count, target=None):
    mine = redislock.AsyncClient(url).lock
    contenders = {
        "redislock": workloads.tasks(runner, mine, count),
        ASYNC_PEER: workloads.tasks(runner, peer, count),
    }
    return Row(title, "cycles/s", contenders, {ASYNC_PEER: target} if target else {})


def sync_row(title, url, peer, count):
    contenders = {"redislock": workloads.threads(lone.ours(url), count), PEER: workloads.threads(peer, count)}
    return Row(title, "cycles/s", contenders)


def locks_of(connection):
    return lambda name: connection.lock(name, timeout=lone.TTL)


@contextmanager
def cluster():
    with Cluster() as shards, asyncio.Runner() as runner:
        peer = locks_of(redis.asyncio.RedisCluster.from_url(shards.url))
        yield [
            async_row("Three shards, 64 tasks", runner, shards.url, peer, 64, target=3),
            sync_row(
                "Three shards, 1 thread", shards.url, locks_of(redis.RedisCluster.from_url(shards.url)), 1
            ),
        ]


@contextmanager
def replica():
    """The peer does not wait for the replica; ours does."""
    with Replicated() as pair, asyncio.Runner() as runner:
        peer = lone.async_redis_py(pair.url)
        yield [
            async_row("One acknowledged replica, 64 tasks", runner, pair.url, peer, 64, target=3),
            sync_row("One acknowledged replica, 1 thread", pair.url, lone.redis_py(pair.url), 1),
        ]


@contextmanager
def sentinel():
    with Sentinel() as watched, asyncio.Runner() as runner:
        peer = lone.async_redis_py(watched.primary.url)
        yield [async_row("Sentinel, one acknowledged replica, 64 tasks", runner, watched.url, peer, 64)]


@contextmanager
def quorum():
    with Independent(5) as nodes:
        masters = {redis.Redis.from_url(url) for url in nodes.urls}
        contenders = {
            "redislock": workloads.one_thread(
                redislock.QuorumClient(nodes.urls, acknowledge_risks=True).lock
            ),
            "pottery Redlock": workloads.one_thread(
                lambda name: pottery.Redlock(key=name, masters=masters, auto_release_time=lone.TTL)
            ),
        }
        yield [Row("Five-node quorum, 1 thread", "cycles/s", contenders, {"pottery Redlock": 2})]


@contextmanager
def distant():
    with Server() as server, delayed(server.port) as url, asyncio.Runner() as runner:
        title = "1 ms more round trip"
        yield [
            *(sync_row(f"{title}, threads: {n}", url, lone.redis_py(url), n) for n in (1, 16, 160)),
            *(
                async_row(f"{title}, tasks: {n}", runner, url, lone.async_redis_py(url), n)
                for n in (1, 64, 640)
            ),
        ]


@contextmanager
def unconfirmed():
    def rows(where, url, target):
        title = f"confirm_release=False, {where}"
        mine, async_mine = (
            kind(url, confirm_release=False).lock for kind in (redislock.Client, redislock.AsyncClient)
        )
        threads = {"redislock": workloads.one_thread(mine), PEER: workloads.one_thread(lone.redis_py(url))}
        tasks = {
            "redislock": workloads.tasks(runner, async_mine, 1),
            ASYNC_PEER: workloads.tasks(runner, lone.async_redis_py(url), 1),
        }
        yield Row(f"{title}, 1 thread", "cycles/s", threads, {PEER: target})
        yield Row(f"{title}, 1 task", "cycles/s", tasks, {ASYNC_PEER: target})

    with Server() as server, delayed(server.port) as far, Replicated() as pair, asyncio.Runner() as runner:
        yield [
            *rows("loopback", server.url, 2),
            *rows("1 ms away", far, 1.9),
            *rows("one replica", pair.url, 1.2),
        ]
