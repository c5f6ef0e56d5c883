"""A client's engines, one for each event loop, and each closed as its loop ends."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import Any

from ..core.engine import Engine
from .runtime import LoopRuntime


class LoopEngines(dict[asyncio.AbstractEventLoop, Any]):
    def start(self, new_engine: Callable[[LoopRuntime], Engine]) -> Engine:
        for loop in tuple(self):
            if loop.is_closed():  # by hand, without finishing its async generators
                self.pop(loop).runtime.end()
        runtime = LoopRuntime()
        engine = self[runtime.loop] = new_engine(runtime)
        runtime.shut_down = engine.shut_down
        runtime.keeper = self._close_with_loop(engine, runtime)
        with contextlib.suppress(StopIteration):
            runtime.keeper.asend(None).send(None)  # its first step makes it known to the loop
        return engine

    async def _close_with_loop(self, engine: Engine, runtime: LoopRuntime) -> AsyncGenerator[None, None]:
        """A loop closes its async generators last, after the tasks that may still have locks to release."""
        try:
            yield
        finally:
            try:
                await _close(engine, runtime)
            finally:
                self.pop(runtime.loop, None)

    async def close(self) -> None:
        for loop, engine in tuple(self.items()):
            if loop is asyncio.get_running_loop():
                await _close(engine, engine.runtime)
            else:
                engine.runtime.soon(engine.runtime.end)


async def _close(engine: Engine, runtime: LoopRuntime) -> None:
    try:
        if not runtime.stopped and not runtime.loop.is_closed():
            await runtime.run(engine.close(), finish=True)
            await runtime.sockets_closed()
    finally:
        runtime.end()
