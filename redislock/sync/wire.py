"""One blocking connection, and the thread that serves it whenever no caller does."""

from __future__ import annotations

import contextlib
import socket
import threading
from typing import TYPE_CHECKING, Any

import hiredis

from ..core.calls import DOWN, Failure
from ..core.runtime import Peer
from ..core.settings import Endpoint

if TYPE_CHECKING:
    from .runtime import ThreadRuntime

_HUNG_UP = "the server closed the connection"
_INCOMPLETE = object()


class SocketWire:
    """Only one thread at a time uses the socket: TLS breaks if one writes while another reads."""

    def __init__(self, runtime: ThreadRuntime, endpoint: Endpoint, peer: Peer, listens: bool) -> None:
        self.runtime, self.peer = runtime, peer
        self.idle = False  # connected, and free for a caller to use itself
        self.connection: Any = None
        self.open = True
        self._work = threading.Lock()  # released to set the thread going
        self._work.acquire()
        self._reader = hiredis.Reader(replyError=Failure.from_reply, notEnoughData=_INCOMPLETE)  # type: ignore[arg-type]
        name = f"redislock-{'listener' if listens else 'link'}"
        threading.Thread(target=self._serve, args=(endpoint, listens), name=name, daemon=True).start()

    def flush(self) -> None:
        if self.idle:
            self.idle = False
            self._work.release()

    def close(self) -> None:
        if not self.open:
            return
        self.open = self.idle = False
        # Shutdown wakes a blocked reader. Closing is left to our thread, so no descriptor is reused early.
        with contextlib.suppress(OSError, AttributeError):
            self.connection._sock.shutdown(socket.SHUT_RDWR)
        if self._work.locked():
            self._work.release()

    def exchange(self, payload: bytes, owed: int) -> list[Any] | Failure:
        """Sends, and reads at least `owed` replies. Call it without the mutex."""
        reader = self._reader
        replies: list[Any] = []
        try:
            if payload:
                self._socket.sendall(payload)
            while len(replies) < owed:
                data = self._socket.recv(65536)
                if not data:
                    return Failure(DOWN, _HUNG_UP)
                reader.feed(data)
                while (reply := reader.gets()) is not _INCOMPLETE:
                    replies.append(reply)
        except (OSError, hiredis.HiredisError) as error:
            return Failure.from_connection(error)
        return replies

    def deliver(self, replies: list[Any] | Failure) -> None:
        if not self.open:
            return
        if isinstance(replies, Failure):
            self.peer.failed(replies)
        else:
            self.peer.received(replies)

    def _serve(self, endpoint: Endpoint, listens: bool) -> None:
        self.runtime.wires.add(self)
        try:
            self.connection = endpoint.make_connection()
            self.connection.connect()
            self._take_over()
            with self.runtime.mutex:
                if self.open:
                    self.peer.connected()
            self._pump(listens)
        except Exception as error:
            with self.runtime.mutex:
                self.deliver(Failure.from_connection(error))
        finally:
            self.runtime.wires.discard(self)
            if self.connection:
                self.connection.disconnect()

    def _take_over(self) -> None:
        self._socket = self.connection._sock
        self._socket.settimeout(None)  # a timeout costs a poll before every call; the link keeps time

    def _pump(self, listens: bool) -> None:
        replies = None
        while True:
            with self.runtime.mutex:
                if replies:
                    self.deliver(replies)
                if not self.open:
                    return
                payload, owed = self.peer.take()
                self.idle = resting = not payload and not listens
            if resting:
                replies = None
                self._work.acquire()
            else:
                replies = self.exchange(payload, owed or 1)
