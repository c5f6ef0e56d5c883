"""One blocking connection, and the thread that serves it whenever no caller does."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
from typing import TYPE_CHECKING, Any

import hiredis

from ..core.calls import HUNG_UP, Failure, Inbox
from ..core.runtime import Peer
from ..core.settings import Endpoint

if TYPE_CHECKING:
    from .runtime import ThreadRuntime

LOAN = 0.02  # twice this is the longest that a push can lie unread
CAN_LEND = hasattr(select, "poll")


class SocketWire:
    """Only one thread at a time uses the socket: TLS breaks if one writes while another reads."""

    def __init__(self, runtime: ThreadRuntime, endpoint: Endpoint, peer: Peer, listens: bool) -> None:
        self.runtime, self.peer = runtime, peer
        self.idle = False  # connected, and free for a caller to use itself
        self.wanted = False  # a waiter would read this subscriber itself, which spares a thread switch
        self.connection: Any = None
        self.open = True
        self._work = threading.Lock()  # released to set the thread going
        self._work.acquire()
        self._inbox = Inbox()
        name = f"redislock-{'listener' if listens else 'link'}"
        threading.Thread(target=self._serve, args=(endpoint, listens), name=name, daemon=True).start()

    def flush(self) -> None:
        if self.idle:
            self.idle = False
            self._work.release()

    def borrow(self) -> Peer | None:
        self.wanted = CAN_LEND
        if not self.idle:
            return None
        self.idle = False
        return self.peer

    def give_back(self, replies: list[Any] | Failure) -> None:
        self.deliver(replies)
        self.idle = self.open
        if not replies or self.peer.queue:
            self.wanted = False
            self.flush()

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
        inbox = self._inbox
        replies: list[Any] = []
        try:
            if payload:
                self._socket.sendall(payload)
            while len(replies) < owed:
                size = self._socket.recv_into(inbox.buffer)
                if not size:
                    return HUNG_UP
                replies += inbox.replies(size)
        except (OSError, hiredis.HiredisError) as error:
            return Failure.from_connection(error)
        return replies

    def listen(self, seconds: float) -> list[Any] | Failure:
        """What is pushed within that time. Call it without the mutex."""
        return self.exchange(b"", 1) if self._readable.poll(max(0, min(seconds, LOAN)) * 1000) else []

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
        if CAN_LEND:
            self._readable = select.poll()
            self._readable.register(self._socket, select.POLLIN)

    def _pump(self, listens: bool) -> None:
        replies = None
        while True:
            with self.runtime.mutex:
                if replies:
                    self.deliver(replies)
                if not self.open:
                    return
                payload, owed = self.peer.take()
                self.idle = resting = not payload and (self.wanted or not listens)
            if resting:
                replies = None
                self._rest(listens)
            else:
                replies = self.exchange(payload, owed or 1)

    def _rest(self, listens: bool) -> None:
        """A subscriber is left to callers only while they keep coming back for it."""
        self.wanted = False
        while not self._work.acquire(timeout=LOAN if listens else -1):
            with self.runtime.mutex:
                if not self.wanted:
                    self.flush()
                self.wanted = False
