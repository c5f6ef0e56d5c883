"""One asyncio connection. redis-py opens it; after that it needs no task, so no cancellation can break it."""

from __future__ import annotations

import asyncio
import contextvars
from typing import TYPE_CHECKING, Any

from ..core.calls import HUNG_UP, Failure, Inbox
from ..core.runtime import Peer
from ..core.settings import Endpoint

if TYPE_CHECKING:
    from .runtime import LoopRuntime

EARLY_BATCH = 24  # sent before the loop's turn is over, so that Redis works while we do


class TransportWire(asyncio.BufferedProtocol):
    def __init__(self, runtime: LoopRuntime, endpoint: Endpoint, peer: Peer) -> None:
        self.runtime, self.peer = runtime, peer
        self.transport: Any = None
        self._closed = False
        self._owed = self._unsent = 0
        self._crowded = False  # more calls are likely in this turn of the loop, so the first waits for them
        self._inbox = Inbox()
        self.connecting = runtime.loop.create_task(
            self._connect(endpoint), name="redislock-connect", context=contextvars.Context()
        )
        self.connecting.add_done_callback(self._connect_ended)
        runtime.wires.add(self)

    async def _connect(self, endpoint: Endpoint) -> None:
        connection = endpoint.make_connection()
        try:
            await connection.connect()
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        self._take_over(connection)

    def _take_over(self, connection: Any) -> None:
        self._stream, connection._writer = connection._writer, None  # a stream closes when collected
        self.transport = self._stream.transport
        if self.transport.is_closing():
            raise ConnectionResetError(HUNG_UP.message)
        self.transport.set_protocol(self)

    def _connect_ended(self, task: asyncio.Task[None]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        with self.runtime.mutex:
            if error:
                self.runtime.wires.discard(self)
                self._fail(Failure.from_connection(error))
            elif self._closed:
                self.transport.abort()
            else:
                self.peer.connected()

    def flush(self) -> None:
        self._unsent += 1
        if self._unsent == EARLY_BATCH or (self._unsent == 1 and not self._crowded):
            self._write()
        elif self._unsent == 1:
            self.runtime.loop.call_soon(self._write_soon)

    def _write_soon(self) -> None:
        with self.runtime.mutex:
            self._write()

    def _write(self) -> None:
        self._unsent = 0
        while self.peer.queue and not self._closed and not self.transport.is_closing():
            payload, owed = self.peer.take()
            if not payload:
                break
            self._owed += owed
            self._crowded = True
            self.transport.write(payload)

    def get_buffer(self, sizehint: int) -> Any:
        return self._inbox.buffer

    def buffer_updated(self, nbytes: int) -> None:
        replies = self._inbox.replies(nbytes)
        if self._closed:
            return
        self._owed -= len(replies)
        self._crowded = self._owed > 0 or len(replies) > 2
        self.runtime.deliver(self.peer, replies)
        if self.peer.queue:
            self._write_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self.runtime.wires.discard(self)
        with self.runtime.mutex:
            self._fail(Failure.from_connection(error) if error else HUNG_UP)

    def _fail(self, failure: Failure) -> None:
        if not self._closed:
            self.peer.failed(failure)

    def close(self) -> None:
        self._closed = True
        if self.runtime.loop.is_closed():
            return
        if self.transport:
            self.transport.abort()
        else:
            self.connecting.cancel()
