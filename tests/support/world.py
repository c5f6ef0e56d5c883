"""Runs one test body through both interfaces.

A test is an `async def` that awaits everything. In the sync world those awaits never suspend: they call
the blocking API in the calling thread, and `spawn` starts a thread where the async world starts a task.
The async world runs on asyncio, and with `pytest --trio` on trio.
"""

import asyncio
import concurrent.futures
import math
import threading
import time

import anyio
import redis
import redis.asyncio

import redislock

BLOCKING = {
    "acquire", "try_acquire", "release", "locked", "extend", "call", "detach", "inspect", "force_release",
    "adopt", "get_or_load", "invalidate", "write", "warm", "add", "add_many", "remove", "build",
    "might_contain", "wait_lost", "get_many", "invalidate_tag", "arrive", "wait", "history",
}  # fmt: skip


class Awaited:
    """A sync client, lock or lease that looks like its async twin."""

    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        value = getattr(self.real, name)
        if name in ("lock", "semaphore", "lock_all", "latch", "rate_limit"):
            return lambda *args, **options: Awaited(value(*args, **options))
        if name not in BLOCKING:
            return value

        async def call(*args, **options):
            result = value(*args, **options)
            return Awaited(result) if isinstance(result, redislock.Lease) else result

        return call

    async def __aenter__(self):
        return Awaited(self.real.__enter__())

    async def __aexit__(self, *exception):
        return self.real.__exit__(*exception)

    async def list(self, *args):
        for info in self.real.list(*args):
            yield info

    async def aclose(self):
        self.real.close()


def real(thing):
    return thing.real if isinstance(thing, Awaited) else thing


def drive(coroutine):
    """Runs a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a coroutine suspended in the sync world")


class Thread(concurrent.futures.Future):
    def __init__(self, coroutine):
        super().__init__()
        threading.Thread(target=self._run, args=(coroutine,), daemon=True).start()

    def _run(self, coroutine):
        try:
            self.set_result(drive(coroutine))
        except BaseException as error:
            self.set_exception(error)

    def __await__(self):
        yield from ()
        return self.result()


class World:
    def __init__(self, is_async, server):
        self.is_async, self.server = is_async, server
        self.redis = redis.asyncio if is_async else redis
        self._clients = []

    def adapt(self, thing):
        return thing if self.is_async else Awaited(thing)

    def _keep(self, client):
        self._clients.append(self.adapt(client))
        return self._clients[-1]

    def client(self, source=None, **settings):
        kind = redislock.AsyncClient if self.is_async else redislock.Client
        return self._keep(kind(self.server.url if source is None else source, **settings))

    def quorum(self, nodes, **settings):
        kind = redislock.AsyncQuorumClient if self.is_async else redislock.QuorumClient
        return self._keep(kind(nodes, **{"acknowledge_risks": True, **settings}))

    async def listening(self, source=None, **settings):
        """A client that is connected and subscribed."""
        client = self.client(source, **settings)
        async with client.lock(f"warm-up:{id(client)}"):
            await self.until(lambda: is_listening(client))
        return client

    def spawn(self, coroutine):
        return asyncio.ensure_future(coroutine) if self.is_async else Thread(coroutine)

    def is_cancelling(self):
        return asyncio.current_task().cancelling()

    async def gather(self, coroutines):
        return [await job for job in [self.spawn(coroutine) for coroutine in coroutines]]

    async def sleep(self, seconds):
        """For when the passing of time is what is tested."""
        if self.is_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    async def until(self, condition, within=10):
        """Waits for a condition, plain or async, and returns its value."""
        deadline = time.monotonic() + within
        while True:
            value = condition()
            if value := (await value) if asyncio.iscoroutine(value) else value:
                return value
            assert time.monotonic() < deadline, f"not true within {within} s"
            await self.sleep(0.003)

    async def queued(self, client, name, count):
        async def is_queued():
            info = await client.inspect(name)
            return len(info.waiters if info else ()) == count

        await self.until(is_queued, 30)

    async def close(self):
        for client in self._clients:
            await client.aclose()


class TrioTask(concurrent.futures.Future):
    """What `spawn` gives on trio, where a task has no handle of its own."""

    def __init__(self, group, coroutine):
        super().__init__()
        self._scope, self._ended = anyio.CancelScope(), anyio.Event()
        group.start_soon(self._run, coroutine)

    async def _run(self, coroutine):
        with self._scope:
            try:
                self.set_result(await coroutine)
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # pytest's outcomes are not Exceptions
                self.set_exception(error)
        super().cancel()  # unless it has an outcome
        self._ended.set()

    def cancel(self):
        self._scope.cancel()

    def __await__(self):
        yield from self._ended.wait().__await__()
        return self.result()


class TrioWorld(World):
    def __init__(self, server):
        super().__init__(True, server)

    def run(self, test):
        async def main():
            async with anyio.create_task_group() as self._group:
                job = self.spawn(test())  # so that a failure is not wrapped in an ExceptionGroup
                await job._ended.wait()
                self._group.cancel_scope.cancel()
            await self.close()
            job.result()

        anyio.run(main, backend="trio")

    def spawn(self, coroutine):
        return TrioTask(self._group, coroutine)

    def is_cancelling(self):
        return anyio.current_effective_deadline() == -math.inf

    async def sleep(self, seconds):
        await anyio.sleep(seconds)


def session_of(client):
    return real(client)._engine()[0]


def is_listening(client):
    transports = session_of(client).servers.transports
    subscribers = [node.subscriber for each in transports for node in each.topology.nodes.values()]
    wanted = [subscriber for subscriber in subscribers if not subscriber.dormant]
    return wanted and all(subscriber.address for subscriber in wanted)
