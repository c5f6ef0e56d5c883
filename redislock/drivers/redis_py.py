"""The one adapter to redis-py, which gives us a user's settings and opens our sockets.

Only this module uses its private names: a connection's `_sock`, `_reader`, `_writer` and `_connect`, and a
Sentinel's `_force_master_ip`. tests/drivers/test_redis_py.py says which of them a new version has changed.
"""

import asyncio
import pkgutil
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import redis
import redis.asyncio

from ..transport import DOWN, REFUSED, Endpoint, Failure, Target
from .urls import target_of_url

CONNECT_TIMEOUT = 2.0  # for each step of connecting; after that the transport keeps time
_NOT_OURS = ("maint", "orig_", "oss_", "retry", "cache", "himport", "connection_pool", "max_connections")
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKETLESS = {"fakeredis": "redislock.testing.fakes:bridge"}  # libraries, and what gives each a socket


def _connection(endpoint: Endpoint) -> Any:
    settings = {name: value for name, value in endpoint.settings.items() if not name.startswith(_NOT_OURS)}
    settings.update(protocol=2, decode_responses=False, health_check_interval=0)
    settings.update(socket_timeout=CONNECT_TIMEOUT, socket_connect_timeout=CONNECT_TIMEOUT)
    if "path" not in settings:
        options = {getattr(socket, name): n for name, n in _KEEPALIVE.items() if hasattr(socket, name)}
        settings.update(socket_keepalive=True, socket_keepalive_options=options)
    return endpoint.connection_class(**settings)


def open_socket(endpoint: Endpoint) -> socket.socket:
    """Connected and authenticated, and from now on the caller's alone."""
    connection = _connection(endpoint)
    try:
        connection.connect()
        opened: socket.socket = connection._sock
        connection._sock = None
        return opened
    except BaseException:
        connection.disconnect()
        raise


async def open_stream(endpoint: Endpoint) -> asyncio.StreamWriter:
    connection = _connection(endpoint)
    try:
        await connection.connect()
        opened: asyncio.StreamWriter = connection._writer
        connection._writer = None
        return opened
    except BaseException:
        await connection.disconnect(nowait=True)
        raise


def _connection_class(open_socket: Callable[[], socket.socket], asynchronous: bool) -> type:
    class Connection(redis.Connection):
        def _connect(self) -> socket.socket:
            return open_socket()

    class AsyncConnection(redis.asyncio.Connection):
        async def _connect(self) -> None:
            self._reader, self._writer = await asyncio.open_connection(sock=open_socket())

    return AsyncConnection if asynchronous else Connection


def failure_of(error: BaseException) -> Failure:
    kind = type(error).__name__  # by name, because valkey-py has exception classes of its own
    final = kind.startswith("Authentication") or kind in ("ResponseError", "NoPermissionError")
    message = str(error).partition(", with args beginning")[0]  # those of AUTH are the password
    return Failure(REFUSED if final else DOWN, message or kind)


def target_of(source: Any, asynchronous: bool) -> Target:
    library: Any = redis.asyncio if asynchronous else redis
    if isinstance(source, str):
        return target_of_url(source.strip(), partial(_from_url, library))
    if not hasattr(source, "execute_command"):
        raise TypeError(f"expected a Redis URL or a redis-py client, not {type(source).__name__}")
    if hasattr(source, "__aenter__") != asynchronous:
        wanted = "a redis.asyncio client" if asynchronous else "a sync redis-py client"
        raise TypeError(f"expected a URL or {wanted}; Client is for sync code, AsyncClient for async")
    if hasattr(source, "nodes_manager"):
        return _from_cluster(source, asynchronous)
    pool = source.connection_pool
    if hasattr(pool, "sentinel_manager"):
        return _from_sentinel(pool, library)
    if bridge := _SOCKETLESS.get(pool.connection_class.__module__.partition(".")[0]):
        open_socket = pkgutil.resolve_name(bridge)(_connection(_from_pool(pool)))
        settings = {
            name: pool.connection_kwargs.get(name) for name in ("host", "port", "db", "decode_responses")
        }
        return Target((Endpoint(_connection_class(open_socket, asynchronous), settings),))
    return Target((_from_pool(pool),))


def _from_url(library: Any, url: str) -> Endpoint | None:
    try:
        _connection(endpoint := _from_pool(library.ConnectionPool.from_url(url)))
    except (ValueError, TypeError, redis.RedisError):
        return None
    return endpoint


def _from_pool(pool: Any) -> Endpoint:
    return Endpoint(pool.connection_class, dict(pool.connection_kwargs))


def _from_cluster(cluster: Any, asynchronous: bool) -> Target:
    manager = cluster.nodes_manager
    nodes = cluster.get_nodes() or list(manager.startup_nodes.values())
    if asynchronous:
        model = Endpoint(nodes[0].connection_class, dict(nodes[0].connection_kwargs))
    else:
        model = _from_pool(cluster.get_redis_connection(nodes[0]).connection_pool)
    model.settings.pop("redis_connect_func", None)  # the cluster client's own, which may send READONLY
    if own := getattr(cluster, "user_on_connect_func", None):
        model.settings["redis_connect_func"] = lambda connection: (connection.on_connect(), own(connection))
    return Target(tuple(model.at(node.host, node.port) for node in nodes), remap=manager.address_remap)


def _from_sentinel(pool: Any, library: Any) -> Target:
    if not pool.is_master:
        raise ValueError("locks need the primary: use master_for(), not slave_for()")
    secure = issubclass(pool.connection_class, library.SSLConnection)
    model = Endpoint(library.SSLConnection if secure else library.Connection, dict(pool.connection_kwargs))
    manager = pool.sentinel_manager
    forced = getattr(manager, "_force_master_ip", None)
    return Target(
        (model,),
        tuple(_from_pool(sentinel.connection_pool) for sentinel in manager.sentinels),
        pool.service_name,
        (lambda address: (forced, address[1])) if forced else None,
    )
