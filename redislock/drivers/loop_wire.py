"""One asyncio connection. Once it is open it needs no task, so no cancellation can break it."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import cast

from ..transport import DOWN, HUNG_UP, Endpoint, Failure, Peer
from ..transport.resp import Parser
from .base import Driver, readiness
from .redis_py import failure_of, open_stream

EARLY_BATCH = 24  # sent before the loop's turn is over, so that Redis works while we do
_READ = 0xF5  # put at the start of the buffer, once all that is in it has been handed on
_INTERRUPTED = Failure(DOWN, "a signal interrupted the connection")


class TransportWire(asyncio.BufferedProtocol):
    """If a signal cuts a send or a read short, it hangs up: a later reply could be taken for another's."""

    def __init__(
        self,
        driver: Driver,
        loop: asyncio.AbstractEventLoop,
        wires: set["TransportWire"],
        endpoint: Endpoint,
        peer: Peer,
        timeout: float,
    ) -> None:
        self._driver, self._loop, self._wires, self._peer = driver, loop, wires, peer
        self._transport: asyncio.Transport | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._closed = False
        self._owed, self._unsent, self._descriptor = 0, 0, -1
        self._crowded = (
            False  # more commands are likely in this turn of the loop, so the first waits for them
        )
        self._parser = Parser()
        self._parser.buffer[0] = _READ
        driver.soon(partial(self._start, endpoint, timeout))

    def _start(self, endpoint: Endpoint, timeout: float) -> None:
        if not self._closed and not self._connecting:
            connecting = self._connect(endpoint, timeout)
            self._connecting = self._loop.create_task(connecting, name="redislock-connect", context=Context())
            self._connecting.add_done_callback(self._connect_ended)
            self._wires.add(self)

    async def _connect(self, endpoint: Endpoint, timeout: float) -> None:
        self._stream = await open_stream(
            endpoint, timeout
        )  # kept, because a stream closes when it is collected
        self._transport = cast(asyncio.Transport, self._stream.transport)
        if self._transport.is_closing():
            raise ConnectionResetError(HUNG_UP.message)
        self._transport.set_protocol(self)
        self._descriptor = self._transport.get_extra_info("socket").fileno()
        self._driver.remember_socket(self._descriptor)

    def _connect_ended(self, task: asyncio.Task[None]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error:
            self._fail(failure_of(error, connecting=True))
        else:
            self._serve(self.close if self._closed else self._peer.connected)

    def _serve(self, action: Callable[[], object]) -> None:
        with self._driver.mutex:
            self._driver.serve(action)

    def has_hung_up(self) -> bool:
        return not self._transport or self._transport.is_closing() or bool(readiness(self._descriptor)(0))

    def flush(self) -> None:
        self._unsent += 1
        if self._unsent >= EARLY_BATCH or not self._crowded:
            self._write()
        elif self._unsent == 1:
            self._loop.call_soon(self._serve, self._write)

    def post(self) -> None:
        """Its caller has not waited, so that caller's next command is no sign of a crowd."""
        was_crowded = self._crowded
        self.flush()
        self._crowded = was_crowded

    def _write(self) -> None:
        self._unsent, transport = 0, self._transport
        try:
            while self._peer.queue and not self._closed and transport and not transport.is_closing():
                payload, owed = self._peer.take()
                if not payload:
                    break
                self._owed += owed
                self._crowded = True
                transport.write(payload)
        except BaseException:
            self._fail(_INTERRUPTED)
            raise

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._parser.buffer[0] != _READ:
            self._fail(_INTERRUPTED)
        return self._parser.buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            if not self._closed:
                with self._driver.mutex:
                    self._driver.serve(partial(self._deliver, nbytes))
        except BaseException:
            self._fail(_INTERRUPTED)
            raise

    def _deliver(self, size: int) -> None:
        replies = self._parser.replies(size)
        self._owed -= len(replies)
        self._crowded = self._owed > 0 or len(replies) > 2
        self._peer.received(replies) if replies else self._peer.hearing()
        self._parser.buffer[0] = _READ
        if self._peer.queue:
            self._write()

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(failure_of(error, connecting=False) if error else HUNG_UP)

    def _fail(self, failure: Failure) -> None:
        self._wires.discard(self)
        if not self._closed:
            with self._driver.mutex:
                self._peer.failed(failure)
        self.close()

    def close(self) -> None:
        self._closed = True
        self._driver.sockets.pop(self._descriptor, None)
        self._descriptor = -1
        if self._loop.is_closed() or self._driver.is_inherited:
            return
        if self._transport:
            self._transport.abort()
        elif self._connecting:
            self._connecting.cancel()
