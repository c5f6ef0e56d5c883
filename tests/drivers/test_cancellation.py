"""Cancellation and Ctrl-C, at every step."""

import asyncio
import contextlib
import itertools
import signal
import sys
import threading
import time

import anyio
import pytest

import redislock
from redislock import LockLost

from ..support.deployments import Replicated, connect, leftovers, wait_for
from ..support.world import World


@pytest.fixture
async def world(server):
    world = World(True, server)
    yield world
    await world.close()


@pytest.fixture(params=["lone", "replicated"])
def primary(request, server):
    if request.param == "lone":
        yield server
    else:
        with Replicated() as deployment:
            yield deployment.primary


class Stepped:
    """Awaits a coroutine, and calls `action` when it suspends for the nth time."""

    def __init__(self, coroutine, nth, action):
        self.coroutine, self.nth, self.action = coroutine, nth, action

    def __await__(self):
        step, value = self.coroutine.send, None
        for suspension in itertools.count():
            try:
                future = step(value)
            except StopIteration as end:
                return end.value
            if suspension == self.nth:
                self.action(future)
            try:
                step, value = self.coroutine.send, (yield future)
            except BaseException as error:
                step, value = self.coroutine.throw, error


@pytest.mark.parametrize("how", ["asyncio", "anyio"])
@pytest.mark.parametrize("when", ["as it suspends", "as it is woken"])
@pytest.mark.parametrize("names", [["a"], ["0", "a", "b"]])
async def test_cancellation_at_every_await(world, primary, how, when, names):
    client, other, db = (
        await world.listening(primary.url),
        await world.listening(primary.url),
        connect(primary),
    )

    async def use():
        async with client.lock_all(names):
            await asyncio.sleep(0.001)

    for nth in itertools.count():
        fired, scope = [], anyio.CancelScope()

        async def guarded(nth=nth, fired=fired, scope=scope):
            task = asyncio.current_task()

            def cancel(_=None):
                fired.append(True)
                task.cancel() if how == "asyncio" else scope.cancel()

            with scope:
                await Stepped(
                    use(), nth, cancel if when == "as it suspends" else lambda f: f.add_done_callback(cancel)
                )

        lease = await other.lock("a").acquire()
        task = asyncio.create_task(guarded())
        await world.until(lambda task=task: task.done() or db.keys("*queue*"))
        await lease.release()
        await asyncio.wait([task])
        if not fired:
            break
        assert task.cancelled() if how == "asyncio" else scope.cancel_called and not task.exception()
        assert leftovers(db) == [] and client.stats()["held"] == client.stats()["waiting"] == 0
    assert nth >= 4


async def test_repeated_cancellation_still_releases(world, db):
    client = await world.listening()

    async def use():
        async with client.lock("a"):
            await asyncio.Event().wait()

    task = asyncio.create_task(use())
    await world.until(lambda: client.stats()["held"])
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    await world.until(lambda: leftovers(db) == [], 1)


async def test_cancellation_is_prompt_on_a_silent_network_and_undone_later(world, proxy, db):
    client = await world.listening(proxy.url)
    proxy.hold("replies")
    start = time.monotonic()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05), client.lock("a"):
            pytest.fail("the body ran")
    assert time.monotonic() - start < 0.8
    proxy.resume()
    await world.until(lambda: leftovers(db) == [], 3)


async def test_a_loss_cancels_the_body_and_leaves_the_task_uncancelled(world, client, other):
    told = asyncio.Event()

    async def on_lost(_lease):
        told.set()

    with pytest.raises(LockLost, match=r"force-released|gone"):
        async with client.lock("a", on_lost=on_lost):
            forcing = asyncio.create_task(other.force_release("a"))
            await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0
    await told.wait()
    await forcing


async def test_an_outside_cancellation_wins_over_a_loss(client, other):
    async def use():
        async with client.lock("a"):
            try:
                await asyncio.gather(other.force_release("a"), asyncio.Event().wait())
            finally:
                task.cancel()

    task = asyncio.create_task(use())
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_blocked_loop_sees_the_loss_and_no_cancellation_follows_the_block(client, db):
    with pytest.raises(LockLost):
        async with client.lock("a", ttl=0.2) as lease:
            time.sleep(0.3)
            assert lease.lost
    await asyncio.sleep(0.05)
    assert leftovers(db) == []


async def test_a_grant_that_ends_while_the_loop_is_blocked_is_not_returned(world, other):
    client = await world.listening()
    blocker = lambda future: future.add_done_callback(lambda _: time.sleep(0.4))  # noqa: E731
    lease = await Stepped(client.lock("a", ttl=0.3).acquire(), 0, blocker)
    assert lease.held and (await other.inspect("a")).holders[0].fence == lease.fence


async def test_wait_for_around_acquire_then_release(client, db):
    lock = client.lock("a")
    await asyncio.wait_for(lock.acquire(), 5)
    await lock.release()
    assert leftovers(db) == []


class Interrupter:
    """Raises KeyboardInterrupt at the nth place where Python looks for signals in the library."""

    def __init__(self, nth):
        self.left, self.fired = nth, False

    def __call__(self, frame, event, argument):
        # Python can deliver a signal before the first line of __exit__; no library can catch that one.
        unguardable = event == "call" and frame.f_code.co_name == "__exit__"
        if event in ("call", "c_return") and "/redislock/" in frame.f_code.co_filename and not unguardable:
            self.left -= 1
            if self.left < 0:
                self.fired = f"{event} {argument or ''} in {frame.f_code.co_name}:{frame.f_lineno}"
                raise KeyboardInterrupt


@pytest.mark.parametrize("contended", [False, True])
def test_ctrl_c_at_every_step(server, db, contended):
    def release_once_awaited(lease, done):
        while not done.is_set() and not db.keys("*queue*"):
            done.wait(0.0005)
        lease.release()

    with redislock.Client(server.url) as client, redislock.Client(server.url) as other:
        for nth in itertools.count():
            with client.lock("a", timeout=2):  # it still works after the last interruption
                pass
            lock, interrupter, done = client.lock("a", timeout=5), Interrupter(nth), threading.Event()
            if contended:
                releaser = threading.Thread(
                    target=release_once_awaited, args=(other.lock("a").acquire(), done)
                )
                releaser.start()
            with pytest.raises(KeyboardInterrupt), contextlib.ExitStack() as stack:
                stack.callback(sys.setprofile, None)
                sys.setprofile(interrupter)
                with lock:
                    pass
                sys.setprofile(None)
                if not interrupter.fired:
                    raise KeyboardInterrupt
            done.set()
            if contended:
                releaser.join()
            print(interrupter.fired)  # shown if this step fails
            wait_for(lambda: leftovers(db) == [], 2)
            assert client.stats()["held"] == client.stats()["waiting"] == 0
            if not interrupter.fired:
                break
    assert nth > 50


@pytest.mark.parametrize("interface", ["sync", "async"])
@pytest.mark.parametrize("name", ["free", "taken"])
async def test_a_real_ctrl_c_while_holding_or_waiting(world, child, other, db, interface, name):
    await other.lock("taken").acquire()
    world.is_async = interface == "async"
    process = child(f"""
        async with world.client(url).lock("{name}"):
            await world.until(lambda: False, 60)  # Python can miss a signal that comes just before a sleep
    """)
    world.is_async = True
    await world.until(lambda: len(leftovers(db)) > 1)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=5)[1]
    assert leftovers(db) == [b"lock:taken"]
