"""One blocking connection, and the thread that serves it whenever no caller does."""

import contextlib
import socket
import ssl
from functools import partial
from time import monotonic

import hiredis

from ..runtime import from_signal_handler, notice_fork, now
from ..transport import DOWN, HUNG_UP, LOCAL, Endpoint, Failure, Peer
from ..transport.resp import Parser, Reply
from .alarms import Alarm
from .base import Driver, readiness
from .redis_py import failure_of, open_socket

LOAN = 0.02  # twice this is the longest that a push can lie unread
# No wait for a socket is longer, so none depends on a shutdown to wake it, which on Windows it does not.
BORROWERS_TURN, TURN = 0.1, 1.0
UNREAD_FOR = 0.01  # the reply to a post, in case the caller comes back and reads it with its next
LONGEST_REST = 3600.0
CHUNK = 65536
BUSY = 0.004  # a send that took longer has had to wait for the GIL
_NOT_YET = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


class SocketWire:
    """Only one thread at a time uses the socket: TLS breaks if one writes while another reads."""

    def __init__(
        self, driver: Driver, alarm: Alarm, endpoint: Endpoint, peer: Peer, timeout: float, listens: bool
    ) -> None:
        self._driver, self._peer, self._listens = driver, peer, listens
        self._socket: socket.socket | None = None
        self._open = True
        self._idle = False  # connected, and free for a caller to borrow
        self._borrower: object = None
        self._can_lend = False
        self._wanted = False  # a waiter would read this subscriber itself, which spares a thread switch
        self._unsent: bytes | memoryview = b""
        self._owed = 0
        self._has_posted = False  # so a timer will have its replies read
        self._follows_post = False  # the borrower's own reply comes after another
        self._replies: list[Reply] | Failure = []
        self._alarm = alarm  # sets the thread going
        self._parser = Parser()
        driver.soon(partial(self._start, endpoint, timeout))

    def _start(self, endpoint: Endpoint, timeout: float) -> None:
        try:
            if self._open:
                name = "subscriber" if self._listens else "connection"
                self._driver.start_thread(partial(self._serve, endpoint, timeout), name)
        except RuntimeError as error:
            self._deliver(Failure(LOCAL, f"no thread can be started for a connection ({error})", cause=error))

    def flush(self) -> None:
        if self._idle or not self._open:
            self._alarm.ring()
            self._idle = False

    def has_hung_up(self) -> bool:
        return not self._socket or bool(readiness(self._socket.fileno())(0))

    def borrow(self, borrower: object) -> bool:
        self._wanted = self._can_lend
        if not (self._idle and self._can_lend):
            self.flush()
            return False
        self._idle, self._borrower = False, borrower
        self._unsent, owed = self._peer.take()
        self._follows_post = self._owed > 0 and not self._listens
        self._owed = owed + self._owed * self._follows_post
        return True

    def post(self) -> None:
        """In the caller's thread, and with no other woken: that would cost more than the round trip saved."""
        if not (self._idle and self._can_lend):
            return self.flush()
        try:
            if not self._has_posted:
                self._driver.call_at(now() + UNREAD_FOR, self._read_posted)
                self._has_posted = True
            self._unsent, owed = self._peer.take()
            earlier, self._owed = self._owed, 0  # so that it only sends
            self._deliver(self._exchange(0))
            self._owed = earlier + owed
        except BaseException:
            self._drop()
            raise
        return self.flush() if self._unsent or self._peer.queue else None

    def _read_posted(self) -> None:
        self._has_posted = False
        if self._owed > 0:
            self.flush()

    def use(self, deadline: float) -> None:
        """The borrower's turn, without the mutex. What it leaves unfinished, the wire's thread finishes."""
        self._owed = self._owed or self._listens
        turn = max(0, min(deadline - now(), LOAN)) if self._listens else BORROWERS_TURN
        self._replies = replies = self._exchange(turn)
        if self._owed > 0 and self._follows_post and type(replies) is list and replies:
            more = self._exchange(turn)
            self._replies = replies + more if type(more) is list else more

    def give_back(self) -> None:
        replies, self._replies = self._replies, []
        self._deliver(replies)
        is_done = self._open and bool(replies) and not (self._owed > 0 or self._unsent or self._peer.queue)
        self._idle, self._borrower = is_done, None
        if not is_done:
            self._wanted = False
            self._alarm.ring()

    def interrupted(self, borrower: object) -> None:
        """The signal may have come just before its loan or just after, when others' calls are at stake."""
        if self._borrower is borrower:
            self._drop()
            self._borrower = None
        self._alarm.ring()

    def _drop(self) -> None:
        """What was sent and what was read are unknown now, so a later reply could be taken for another's."""
        self._deliver(Failure(DOWN, "the connection's user was interrupted"))
        self.close()

    def close(self) -> None:
        self._open = self._idle = False
        self.flush()
        self._driver.soon(self._shut_down)

    def _shut_down(self) -> None:
        """Wakes a blocked reader. On a copy, because `SSLSocket.shutdown` would turn TLS off for a sender."""
        if self._socket and not self._driver.is_inherited:
            with (
                contextlib.suppress(OSError),
                socket.socket(fileno=socket.dup(self._socket.fileno())) as copy,
            ):
                copy.shutdown(socket.SHUT_RDWR)

    def _exchange(self, longest_wait: float) -> list[Reply] | Failure:
        """Sends, and reads some of what is owed. If the server is slow it returns early."""
        parser, connection, began = self._parser, self._socket, monotonic()
        assert connection
        try:
            while self._unsent:
                sent = connection.send(self._unsent[:CHUNK])
                self._unsent = memoryview(self._unsent)[sent:] if sent < len(self._unsent) else b""
            # In a busy process each system call means a wait for the GIL, and the reply is there already.
            is_ready = monotonic() - began > BUSY
            while self._owed > 0 and self._open and (is_ready or self._is_readable(longest_wait * 1000)):
                size, is_ready = connection.recv_into(parser.buffer), False
                if not size:
                    return HUNG_UP
                if replies := parser.replies(size):
                    self._owed -= len(replies)
                    return replies
                self._peer.hearing()
        except (OSError, hiredis.HiredisError) as error:
            if from_signal_handler(error):
                raise
            if not isinstance(error, _NOT_YET):
                return failure_of(error, connecting=False)
            if self._unsent:
                readiness(connection.fileno(), not isinstance(error, ssl.SSLWantReadError))(
                    longest_wait * 1000
                )
        return []

    def _deliver(self, replies: list[Reply] | Failure) -> None:
        if self._open and replies:
            self._peer.failed(replies) if type(replies) is Failure else self._peer.received(replies)

    def _serve(self, endpoint: Endpoint, timeout: float) -> None:
        driver, connection = self._driver, None
        try:
            self._alarm.open()
            connection = open_socket(endpoint, timeout)
            connection.setblocking(False)
            self._is_readable = readiness(connection.fileno())
            self._can_lend = not driver.is_outdated  # else it is green, and belongs to this thread
            driver.remember_socket(connection.fileno())
            with driver.mutex:
                self._socket = connection
                if self._open:
                    driver.serve(self._peer.connected)
            self._pump()
        except Exception as error:
            with driver.mutex:
                driver.serve(partial(self._deliver, failure_of(error, connecting=not connection)))
        finally:
            with driver.mutex:
                self._alarm.close()
                if connection:
                    driver.sockets.pop(connection.fileno(), None)
                    connection.close()

    def _pump(self) -> None:
        driver = self._driver
        replies: list[Reply] | Failure = []
        while True:
            notice_fork()  # a green thread lives on in a child
            with driver.mutex:
                if driver.is_inherited:
                    return
                if replies:
                    driver.serve(partial(self._deliver, replies))
                if self._borrower:  # a signal can wake us too early; nor may we close it under its borrower
                    resting = True
                elif not self._open:
                    return
                else:
                    resting = not self._take_work()
                    self._idle = resting and self._open
            replies = self._rest() if resting else self._exchange(TURN)

    def _take_work(self) -> bool:
        """Says whether there is anything to send or to read."""
        if not self._unsent and (self._owed <= 0 or self._listens):
            self._unsent, self._owed = self._peer.take()
            if self._listens and (self._unsent or not self._wanted):
                self._owed = 1
        return bool(self._unsent) or self._owed > 0

    def _rest(self) -> list[Reply]:
        """A subscriber is left to callers only while they keep coming back for it."""
        self._wanted = False
        while not self._alarm.wait(LOAN if self._listens else LONGEST_REST):
            with self._driver.mutex:
                if not self._wanted:
                    self.flush()
                self._wanted = False
        return []
