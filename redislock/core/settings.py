"""From a URL or a user's redis-py client to the settings of connections of our own."""

from __future__ import annotations

import re
import socket
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

import redis
import redis.asyncio

from .fakes import bridged

CONNECT_TIMEOUT = 2.0  # for each step of connecting; after that the link keeps time
_NOT_OURS = ("maint", "orig_", "oss_", "retry", "cache", "himport", "connection_pool", "max_connections")
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_ESCAPE_HINT = "percent-encode any of / ? # @ [ ] in the password"


@dataclass(frozen=True, repr=False)
class Endpoint:
    """How to connect to one server. Its text is the address, and never a password."""

    connection_class: Any
    settings: dict[str, Any]

    def __repr__(self) -> str:
        return str(self.settings.get("path") or "{}:{}".format(*self.address))

    @property
    def address(self) -> tuple[str, int]:
        return self.settings.get("host", "localhost"), int(self.settings.get("port", 6379))

    def at(self, host: str, port: int) -> Endpoint:
        return replace(self, settings={**self.settings, "host": host, "port": port})

    def make_connection(self) -> Any:
        settings = {name: value for name, value in self.settings.items() if not name.startswith(_NOT_OURS)}
        settings.update(protocol=2, decode_responses=False, health_check_interval=0)
        settings.update(socket_timeout=CONNECT_TIMEOUT, socket_connect_timeout=CONNECT_TIMEOUT)
        if "path" not in settings:
            options = {getattr(socket, name): n for name, n in _KEEPALIVE.items() if hasattr(socket, name)}
            settings.update(socket_keepalive=True, socket_keepalive_options=options)
        return self.connection_class(**settings)


@dataclass(frozen=True)
class Target:
    """One Redis deployment: a server, a cluster, or the primary that some Sentinels name."""

    seeds: tuple[Endpoint, ...]
    sentinels: tuple[Endpoint, ...] = ()
    service: str = ""
    remap: Any = field(default=None, repr=False)  # the user's translation of announced addresses

    def __str__(self) -> str:
        return f"Sentinel service {self.service!r}" if self.sentinels else str(self.seeds[0])

    @property
    def identity(self) -> str:
        return f"{self}/{self.seeds[0].settings.get('db') or 0}"


def target_of(source: Any, asynchronous: bool) -> Target:
    library: Any = redis.asyncio if asynchronous else redis
    if isinstance(source, str):
        return _from_url(source.strip(), library)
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
    endpoint = _from_pool(pool)
    if pool.connection_class.__module__.startswith("fakeredis"):
        settings = {name: endpoint.settings.get(name) for name in ("host", "port", "db", "decode_responses")}
        endpoint = Endpoint(bridged(endpoint.make_connection(), asynchronous), settings)
    return Target((endpoint,))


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


def _from_url(url: str, library: Any) -> Target:
    # No message here may quote the URL, or an error about it: either can hold the password.
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if not parts or parts.fragment or re.match(r"[^=]*@", parts.query):
        raise ValueError(f"the Redis URL is malformed; {_ESCAPE_HINT}")
    if parts.scheme in ("redis+sentinel", "rediss+sentinel"):
        return _from_sentinel_url(parts, library)
    return Target((_endpoint(parts, library),))


def _from_sentinel_url(parts: SplitResult, library: Any) -> Target:
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service or "@" in parts.path:
        raise ValueError(f"a Sentinel URL is redis+sentinel://host:port,host:port/service; {_ESCAPE_HINT}")
    scheme, query = parts.scheme.removesuffix("+sentinel"), parse_qsl(parts.query)
    own = [(name, value) for name, value in query if not name.startswith("sentinel_")]
    theirs = [
        (name.removeprefix("sentinel_"), v) for name, v in query if name.startswith(("sentinel_", "ssl_"))
    ]
    addresses = [host if re.search(r":\w*$", host) else f"{host}:26379" for host in hosts.split(",")]
    sentinels = [SplitResult(scheme, address.strip(), "", urlencode(theirs), "") for address in addresses]
    model = SplitResult(scheme, f"{credentials}{at}{addresses[0]}", f"/{database}", urlencode(own), "")
    return Target(
        (_endpoint(model, library),), tuple(_endpoint(each, library) for each in sentinels), service
    )


def _endpoint(parts: SplitResult, library: Any) -> Endpoint:
    if parts.scheme not in ("redis", "rediss", "unix"):
        raise ValueError("a Redis URL starts with redis://, rediss://, unix:// or redis+sentinel://")
    # redis-py would read a missing host as localhost and a bad database as 0: another lock altogether.
    if not (parts.path if parts.scheme == "unix" else parts.hostname):
        raise ValueError(f"the Redis URL names no host; {_ESCAPE_HINT}")
    if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
        raise ValueError(f"the Redis URL's path must be a database number; {_ESCAPE_HINT}")
    try:
        url = f"{parts.scheme}://{parts.netloc}{parts.path}?{parts.query}"
        endpoint = _from_pool(library.ConnectionPool.from_url(url))
        endpoint.make_connection()
    except (ValueError, TypeError, redis.RedisError):
        pass
    else:
        return endpoint
    raise ValueError(f"the Redis URL has a bad port or option; {_ESCAPE_HINT}")
