"""An in-memory fakeredis has no socket for a driver to use, so each connection gets one end of a pair."""

import itertools
import socket
from collections.abc import Callable
from typing import Any

import fakeredis

_peers = itertools.count()


def bridge(fake_connection: Any) -> Callable[[], socket.socket]:
    """A function that opens a socket to the same data as `fake_connection`."""
    handlers = fakeredis.TcpFakeServer(("", 0), bind_and_activate=False)
    handlers.socket.close()
    handlers.fake_server, handlers.daemon_threads = fake_connection._server, True

    def open_socket() -> socket.socket:
        ours, theirs = socket.socketpair()
        handlers.process_request(theirs, ("pair", next(_peers)))
        return ours

    return open_socket
