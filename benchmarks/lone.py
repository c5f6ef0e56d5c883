"""One server: ours with its defaults, beside the peers and a raw socket."""

import asyncio
import socket
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import redis
import redis.asyncio
import redis.lock
import redis_lock
from hiredis import pack_command

import redislock
from redislock.locks import protocol
from redislock.locks.keys import Keyspace
from redislock.locks.options import Options
from redislock.locks.scripts import ACQUIRE, RELEASE
from redislock.testing import Server

from . import workloads
from .harness import Row

TTL = 30  # our default; the peers have none


def ours(url, **settings):
    return redislock.Client(url, **settings).lock


def redis_py(url):
    # Its default pool raises when more than 100 callers use it at once.
    connection = redis.Redis.from_url(url, max_connections=2000)
    return lambda name: connection.lock(name, timeout=TTL)


def async_redis_py(url):
    connection = redis.asyncio.Redis.from_url(url, max_connections=2000)
    return lambda name: connection.lock(name, timeout=TTL)


def python_redis_lock(url, renewing=False):
    connection = redis.Redis.from_url(url)
    return lambda name: redis_lock.Lock(connection, f"peer:{name}", expire=TTL, auto_renewal=renewing)


def raw_socket(server):
    """The least that any lock could cost: SET NX and a token-checked delete, with no library."""
    sha = redis.Redis.from_url(server.url).script_load(redis.lock.Lock.LUA_RELEASE_SCRIPT)
    wire, token = socket.create_connection(("127.0.0.1", server.port)), uuid.uuid4().hex
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    class Lock:
        def __init__(self, name):
            self.name = name

        def __enter__(self):
            wire.sendall(pack_command(("SET", self.name, token, "NX", "PX", TTL * 1000)))
            assert wire.recv(64) == b"+OK\r\n"

        def __exit__(self, *_):
            wire.sendall(pack_command(("EVALSHA", sha, 1, self.name, token)))
            assert wire.recv(64) == b":1\r\n"

    return Lock


def bare_scripts(url):
    """The most that our scripts allow on the name "hot": two sockets, and none of the client's safeguards."""
    commands, pushes = (socket.create_connection(("127.0.0.1", urlsplit(url).port)) for _ in range(2))
    commands.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for script in (ACQUIRE, RELEASE):
        redis.Redis.from_url(url).script_load(script.source)
    channel, keys = uuid.uuid4().hex.encode(), Keyspace("bare:").keys("hot")
    pushes.sendall(pack_command(("SUBSCRIBE", channel)))
    pushes.recv(1024)
    owner = channel + b"-1 1 host "
    acquire = protocol.acquire(keys, owner, Options(TTL), b"1 PUBLISH " + channel).payload
    release = protocol.release(keys, owner, 0, 1, False).payload

    class Lock:
        def __init__(self, _name):
            pass

        def __enter__(self):
            commands.sendall(acquire)
            if not commands.recv(1024).startswith(b":"):
                pushes.recv(1024)

        def __exit__(self, *_):
            commands.sendall(release)
            commands.recv(1024)

    return Lock


@contextmanager
def uncontended():
    with Server() as server, asyncio.Runner() as runner:
        url = server.url
        mine, theirs = ours(url), redis_py(url)
        async_mine, async_theirs = redislock.AsyncClient(url).lock, async_redis_py(url)
        yield [
            Row(
                "1 thread, uncontended",
                "cycles/s",
                {
                    "redislock": workloads.one_thread(mine),
                    "redis-py Lock": workloads.one_thread(theirs),
                    "python-redis-lock, renewing": workloads.one_thread(python_redis_lock(url, True)),
                    "raw socket": workloads.one_thread(raw_socket(server)),
                },
                {"redis-py Lock": 1.2, "python-redis-lock, renewing": 2.5},
            ),
            Row(
                "16 threads, own names",
                "cycles/s",
                {"redislock": workloads.threads(mine, 16), "redis-py Lock": workloads.threads(theirs, 16)},
                {"redis-py Lock": 2},
            ),
            *(
                Row(
                    title,
                    "cycles/s",
                    {
                        "redislock": workloads.tasks(runner, async_mine, count),
                        "redis-py asyncio Lock": workloads.tasks(runner, async_theirs, count),
                    },
                    {"redis-py asyncio Lock": target},
                )
                for title, count, target in [("1 task, uncontended", 1, 1.2), ("64 tasks, own names", 64, 5)]
            ),
        ]


@contextmanager
def contended():
    peer, floor = "python-redis-lock, not renewing", "raw sockets, our scripts"
    with (
        Server() as server,
        asyncio.Runner() as runner,
        workloads.processes(ours, server.url, 8) as mine,
        workloads.processes(python_redis_lock, server.url, 8) as theirs,
        workloads.processes(bare_scripts, server.url, 8) as bare,
    ):
        yield [
            Row(
                "8 processes, one name, empty body",
                "holds/s",
                {"redislock": lambda: mine()[0], peer: lambda: theirs()[0], floor: lambda: bare()[0]},
                {peer: 2},
            ),
            Row(
                "8 processes, 1 ms body, 1 ms pause",
                "p99 wait, ms",
                {
                    "redislock": lambda: mine(0.001, 0.001)[1],
                    peer: lambda: theirs(0.001, 0.001)[1],
                    floor: lambda: bare(0.001, 0.001)[1],
                },
                {peer: 3},
                lower_is_better=True,
            ),
            Row(
                "1,000 tasks arrive at one name",
                "ms until all are served",
                {
                    "redislock": workloads.crowd(runner, redislock.AsyncClient(server.url).lock, 1000),
                    "redis-py asyncio Lock": workloads.crowd(runner, async_redis_py(server.url), 1000),
                },
                {"redis-py asyncio Lock": 50},
                lower_is_better=True,
                rounds=3,
            ),
        ]
