"""The one adapter to redis-py, which gives us a user's settings and opens our sockets.

Only this module uses its private names: a connection's `_sock`, `_reader`, `_writer` and `_connect`, and a
Sentinel's `_force_master_ip`. tests/drivers/test_redis_py.py says which of them a new version has changed.
"""

import asyncio
import inspect
import pkgutil
import socket
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import redis
import redis.asyncio

from ..transport import DOWN, LOCAL, REFUSED, SILENT, Endpoint, Failure, Target
from .urls import target_of_url

_LIBRARIES = ("redis", "valkey")  # valkey-py is a fork of redis-py
_NOT_OURS = ("maint", "orig_", "oss_", "retry", "cache", "himport", "connection_pool", "max_connections")
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_ECHO = ", with args beginning"  # what follows repeats a command's words, and those of AUTH are the password
_OURS = (*_LIBRARIES, "hiredis", "asyncio")  # whose errors, as the system's, are about the connection
_PRIVATE_NAMES = ("_sock", "_reader", "_writer", "_connect")
_SOCKETLESS = {"fakeredis": "redislock.testing.fakes:bridge"}  # libraries, and what gives each a socket
# CLIENT SETINFO costs each connection a round trip, and a search of the installed packages for the version.
_UNANNOUNCED = dict.fromkeys(["driver_info"] if hasattr(redis, "DriverInfo") else ["lib_name", "lib_version"])


def _connection(endpoint: Endpoint, timeout: float = 1.0, kind: Any = None) -> Any:
    settings = endpoint.settings | {"protocol": 2, "decode_responses": False, "health_check_interval": 0}
    # With TLS, opening the socket takes two or three round trips.
    settings.update(
        socket_timeout=timeout, socket_connect_timeout=timeout * (1 + _uses_tls(endpoint.connection_class))
    )
    if "path" not in settings:
        options = {getattr(socket, name): n for name, n in _KEEPALIVE.items() if hasattr(socket, name)}
        settings.update(socket_keepalive=True, socket_keepalive_options=options)
    return (kind or endpoint.connection_class)(**settings)


def _uses_tls(connection_class: type) -> bool:
    return any(each.__name__ == "SSLConnection" for each in connection_class.__mro__)


def open_socket(endpoint: Endpoint, timeout: float) -> socket.socket:
    """Connected and authenticated, and from now on the caller's alone."""
    connection = _connection(endpoint, timeout, _blocking_twin(endpoint))
    try:
        connection.connect()
        opened: socket.socket = connection._sock
        connection._sock = None
        return opened
    except BaseException:
        connection.disconnect()
        raise


async def open_stream(endpoint: Endpoint, timeout: float) -> asyncio.StreamWriter:
    connection = _connection(endpoint, timeout)
    try:
        await connection.connect()
        opened: asyncio.StreamWriter = connection._writer
        connection._writer = None
        return opened
    except BaseException:
        await connection.disconnect(nowait=True)
        raise


def _blocking_twin(endpoint: Endpoint) -> Any:
    """On trio, an async client's settings open blocking sockets."""
    kind = endpoint.connection_class
    if not inspect.iscoroutinefunction(kind.connect):
        return kind
    library, *rest = kind.__module__.split(".")
    if hasattr(kind, "blocking_twin"):
        return kind.blocking_twin
    if (
        library not in _LIBRARIES
        or rest != ["asyncio", "connection"]
        or endpoint.settings.get("redis_connect_func")
    ):
        raise TypeError("on trio, a client cannot have a connection class or connect function of its own")
    return getattr(import_module(f"{library}.connection"), kind.__name__)


def _connection_class(open_socket: Callable[[], socket.socket], asynchronous: bool) -> type:
    class Connection(redis.Connection):
        def _connect(self) -> socket.socket:
            return open_socket()

    class AsyncConnection(redis.asyncio.Connection):
        blocking_twin = Connection

        async def _connect(self) -> None:
            self._reader, self._writer = await asyncio.open_connection(sock=open_socket())

    return AsyncConnection if asynchronous else Connection


def failure_of(error: BaseException, connecting: bool) -> Failure:
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    message = str(error).partition(_ECHO)[0] or type(error).__name__
    # By name, because valkey-py has exception classes of its own.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if any(_ECHO in str(each) for each in chain):
        error = redis.ResponseError(message)
    if "BusyLoadingError" in kinds:
        code = "LOADING"
    elif "ResponseError" in kinds or any(kind.startswith("Authentication") for kind in kinds):
        reply = Failure.from_reply(message)
        code = reply.code if reply.transient and reply.code.isupper() else REFUSED
    elif not (isinstance(chain[-1], OSError) or type(chain[-1]).__module__.startswith(_OURS)):
        code, message = LOCAL, f"{type(chain[-1]).__name__}: {chain[-1]}".partition(_ECHO)[0]
        if isinstance(chain[-1], AttributeError) and chain[-1].name in _PRIVATE_NAMES:
            code, message = (
                REFUSED,
                f"redis-py {redis.__version__} has changed ({message}); upgrade redislock",
            )
    else:
        code = SILENT if connecting and "TimeoutError" in kinds else DOWN
    return Failure(code, message, cause=error)


def target_of(source: Any, asynchronous: bool) -> Target:
    if isinstance(source, str):
        return target_of_url(source.strip(), partial(_from_url, redis.asyncio if asynchronous else redis))
    # Another library's settings may mean other things: one that we misread could turn TLS off.
    homes = [kind.__module__.partition(".")[0] for kind in source.__class__.__mro__]
    name = next((home for home in homes if home in _LIBRARIES), None)
    if not name or not hasattr(source, "execute_command"):
        kind = f"{type(source).__module__}.{type(source).__qualname__}".removeprefix("builtins.")
        raise TypeError(f"expected a Redis URL or a redis-py client (or valkey-py's), not {kind}")
    library = import_module(f"{name}{'.asyncio' * asynchronous}.connection")
    if hasattr(source, "__aenter__") != asynchronous:
        wanted = "a redis.asyncio client" if asynchronous else "a sync redis-py client"
        raise TypeError(f"expected a URL or {wanted}; Client is for sync code, AsyncClient for async")
    if hasattr(source, "nodes_manager"):
        return _from_cluster(source, name, asynchronous)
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
        _connection(endpoint := _from_pool(library.ConnectionPool.from_url(url, **_UNANNOUNCED)))
    except (ValueError, TypeError, redis.RedisError):
        return None
    return endpoint


def _from_pool(pool: Any) -> Endpoint:
    """Or from anything else that has a pool's two attributes."""
    settings = {
        name: value for name, value in pool.connection_kwargs.items() if not name.startswith(_NOT_OURS)
    }
    return Endpoint(pool.connection_class, settings)


def _from_cluster(cluster: Any, library: str, asynchronous: bool) -> Target:
    manager = cluster.nodes_manager
    nodes = [*cluster.get_nodes(), *manager.startup_nodes.values()]  # the latter may be stable names
    if asynchronous:
        model = _from_pool(nodes[0])
    else:
        model = _from_pool(getattr(cluster, f"get_{library}_connection")(nodes[0]).connection_pool)
    model.settings.pop(f"{library}_connect_func", None)  # the cluster client's own, which may send READONLY
    if own := getattr(cluster, "user_on_connect_func", None):
        model.settings[f"{library}_connect_func"] = lambda connection: (
            connection.on_connect(),
            own(connection),
        )
    addresses = dict.fromkeys((node.host, node.port) for node in nodes)
    return Target(tuple(model.at(*address) for address in addresses), remap=manager.address_remap)


def _from_sentinel(pool: Any, library: Any) -> Target:
    if not pool.is_master:
        raise ValueError("locks need the primary: use master_for(), not slave_for()")
    secure = _uses_tls(pool.connection_class)
    model = Endpoint(library.SSLConnection if secure else library.Connection, _from_pool(pool).settings)
    manager = pool.sentinel_manager
    forced = getattr(manager, "_force_master_ip", None)
    return Target(
        (model,),
        tuple(_from_pool(sentinel.connection_pool) for sentinel in manager.sentinels),
        pool.service_name,
        (lambda address: (forced, address[1])) if forced else None,
    )
