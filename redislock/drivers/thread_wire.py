"""One blocking connection, and the thread that serves it whenever no caller does."""

import contextlib
import select
import socket
import threading

import hiredis

from ..runtime import Runtime, now
from ..transport import DOWN, HUNG_UP, Endpoint, Failure, Peer
from ..transport.resp import Parser, Reply
from .redis_py import failure_of, open_socket

LOAN = 0.02  # twice this is the longest that a push can lie unread
CAN_LEND = hasattr(select, "poll")


class SocketWire:
    """Only one thread at a time uses the socket: TLS breaks if one writes while another reads."""

    socket: socket.socket

    def __init__(
        self, runtime: Runtime, connected: set["SocketWire"], endpoint: Endpoint, peer: Peer, listens: bool
    ) -> None:
        self._runtime, self._connected, self._peer, self._listens = runtime, connected, peer, listens
        self._open = True
        self._idle = False  # connected, and free for a caller to borrow
        self._wanted = False  # a waiter would read this subscriber itself, which spares a thread switch
        self._batch = b"", 0
        self._replies: list[Reply] | Failure = []
        self._work = threading.Lock()  # released to set the thread going
        self._work.acquire()
        self._parser = Parser()
        name = f"redislock-{'subscriber' if listens else 'connection'}"
        threading.Thread(target=self._serve, args=(endpoint,), name=name, daemon=True).start()

    def flush(self) -> None:
        if self._idle:
            self._idle = False
            self._work.release()

    def borrow(self) -> bool:
        self._wanted = CAN_LEND
        if not self._idle:
            return False
        self._idle = False
        self._batch = self._peer.take()
        return True

    def use(self, deadline: float) -> None:
        """The borrower's turn, without the mutex."""
        payload, owed = self._batch
        if self._listens and not payload:
            owed = len(self._readable.poll(max(0, min(deadline - now(), LOAN)) * 1000))
        self._replies = self._exchange(payload, owed)

    def give_back(self) -> None:
        replies, self._replies = self._replies, []
        self._deliver(replies)
        self._idle = self._open
        if not replies or self._peer.queue:
            self._wanted = False
            self.flush()

    def interrupted(self) -> None:
        self._deliver(Failure(DOWN, "the connection's user was interrupted"))

    def close(self) -> None:
        if not self._open:
            return
        self._open = self._idle = False
        # Shutdown wakes a blocked reader. Closing is left to our thread, so no descriptor is reused early.
        with contextlib.suppress(OSError, AttributeError):
            self.socket.shutdown(socket.SHUT_RDWR)
        if self._work.locked():
            self._work.release()

    def _exchange(self, payload: bytes, owed: int) -> list[Reply] | Failure:
        """Sends, and reads at least `owed` replies."""
        parser = self._parser
        replies: list[Reply] = []
        try:
            if payload:
                self.socket.sendall(payload)
            while len(replies) < owed:
                size = self.socket.recv_into(parser.buffer)
                if not size:
                    return HUNG_UP
                replies += parser.replies(size)
        except (OSError, hiredis.HiredisError) as error:
            return failure_of(error)
        return replies

    def _deliver(self, replies: list[Reply] | Failure) -> None:
        if self._open and replies:
            self._peer.failed(replies) if type(replies) is Failure else self._peer.received(replies)

    def _serve(self, endpoint: Endpoint) -> None:
        try:
            with open_socket(endpoint) as self.socket:
                self._connected.add(self)
                self.socket.settimeout(None)  # a timeout costs a poll before every call
                if CAN_LEND:
                    self._readable = select.poll()
                    self._readable.register(self.socket, select.POLLIN)
                with self._runtime.mutex:
                    if self._open:
                        self._peer.connected()
                self._pump()
        except Exception as error:
            with self._runtime.mutex:
                self._deliver(failure_of(error))
        finally:
            self._connected.discard(self)

    def _pump(self) -> None:
        replies: list[Reply] | Failure = []
        while True:
            with self._runtime.mutex:
                self._deliver(replies)
                if not self._open:
                    return
                payload, owed = self._peer.take()
                self._idle = resting = not payload and (self._wanted or not self._listens)
            replies = self._rest() if resting else self._exchange(payload, owed or 1)

    def _rest(self) -> list[Reply]:
        """A subscriber is left to callers only while they keep coming back for it."""
        self._wanted = False
        while not self._work.acquire(timeout=LOAN if self._listens else -1):
            with self._runtime.mutex:
                if not self._wanted:
                    self.flush()
                self._wanted = False
        return []
