"""One asyncio connection. Once it is open it needs no task, so no cancellation can break it."""

import asyncio
import contextvars
from typing import cast

from ..runtime import Runtime
from ..transport import HUNG_UP, Endpoint, Failure, Peer
from ..transport.resp import Parser
from .redis_py import failure_of, open_stream

EARLY_BATCH = 24  # sent before the loop's turn is over, so that Redis works while we do


class TransportWire(asyncio.BufferedProtocol):
    def __init__(
        self,
        runtime: Runtime,
        loop: asyncio.AbstractEventLoop,
        wires: set["TransportWire"],
        to: Endpoint,
        peer: Peer,
    ) -> None:
        self._runtime, self._loop, self._wires, self._peer = runtime, loop, wires, peer
        self.transport: asyncio.Transport | None = None
        self._closed = False
        self._owed = self._unsent = 0
        self._crowded = (
            False  # more commands are likely in this turn of the loop, so the first waits for them
        )
        self._parser = Parser()
        self._connecting = loop.create_task(
            self._connect(to), name="redislock-connect", context=contextvars.Context()
        )
        self._connecting.add_done_callback(self._connect_ended)
        wires.add(self)

    async def _connect(self, endpoint: Endpoint) -> None:
        self._stream = await open_stream(endpoint)  # kept, because a stream closes when it is collected
        self.transport = cast(asyncio.Transport, self._stream.transport)
        if self.transport.is_closing():
            raise ConnectionResetError(HUNG_UP.message)
        self.transport.set_protocol(self)

    def _connect_ended(self, task: asyncio.Task[None]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        with self._runtime.mutex:
            if error:
                self._fail(failure_of(error))
            elif self._closed:
                self.close()
            else:
                self._peer.connected()

    def flush(self) -> None:
        self._unsent += 1
        if self._unsent == EARLY_BATCH or (self._unsent == 1 and not self._crowded):
            self._write()
        elif self._unsent == 1:
            self._loop.call_soon(self._write_later)

    def _write_later(self) -> None:
        with self._runtime.mutex:
            self._write()

    def _write(self) -> None:
        self._unsent = 0
        while self._peer.queue and not self._closed and self.transport and not self.transport.is_closing():
            payload, owed = self._peer.take()
            if not payload:
                break
            self._owed += owed
            self._crowded = True
            self.transport.write(payload)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._parser.buffer

    def buffer_updated(self, nbytes: int) -> None:
        replies = self._parser.replies(nbytes)
        if self._closed:
            return
        self._owed -= len(replies)
        self._crowded = self._owed > 0 or len(replies) > 2
        with self._runtime.mutex:
            self._peer.received(replies)
            if self._peer.queue:
                self._write()

    def connection_lost(self, error: Exception | None) -> None:
        with self._runtime.mutex:
            self._fail(failure_of(error) if error else HUNG_UP)

    def _fail(self, failure: Failure) -> None:
        self._wires.discard(self)
        if not self._closed:
            self._peer.failed(failure)

    def close(self) -> None:
        self._closed = True
        if self._loop.is_closed():
            return
        if self.transport:
            self.transport.abort()
        else:
            self._connecting.cancel()
