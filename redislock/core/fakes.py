"""Connections to an in-memory fakeredis, which has no socket for a driver to take over.

Each gets one end of a socket pair, with fakeredis's own request handler on the other.
"""

import asyncio
import itertools
import socket
from typing import Any

import redis
import redis.asyncio

_peers = itertools.count()


def bridged(fake_connection: Any, asynchronous: bool) -> Any:
    """A connection class that reaches the same data as `fake_connection`."""
    import fakeredis

    handlers = fakeredis.TcpFakeServer(("", 0), bind_and_activate=False)
    handlers.socket.close()
    handlers.fake_server, handlers.daemon_threads = fake_connection._server, True

    def open_socket() -> socket.socket:
        ours, theirs = socket.socketpair()
        handlers.process_request(theirs, ("pair", next(_peers)))
        return ours

    class Connection(redis.Connection):
        def _connect(self) -> socket.socket:
            return open_socket()

    class AsyncConnection(redis.asyncio.Connection):
        async def _connect(self) -> None:
            self._reader, self._writer = await asyncio.open_connection(sock=open_socket())

    return AsyncConnection if asynchronous else Connection
