"""Nested blocks, re-entry, and blocks that frameworks enter and leave in odd places."""

import contextvars

import pytest

import redislock
from redislock import Deadlock, LockError, LockLost, LockTimeout, current_lease

from ..support.deployments import leftovers
from ..support.world import real


async def test_nesting_one_name_is_a_deadlock_at_once(client, other):
    async with client.lock("a") as lease:
        for inner in (client.lock("a"), other.lock("a"), client.lock_all(["a", "b"])):
            with pytest.raises(Deadlock, match="reentrant=True"):
                async with inner:
                    pass
        with pytest.raises(Deadlock):
            await client.lock("a").acquire()
        assert await client.lock("a").try_acquire() is None
        assert lease.held


async def test_acquire_alone_establishes_no_nesting(client):
    await client.lock("a").acquire()
    with pytest.raises(LockTimeout):
        async with client.lock("a", timeout=0.05, reentrant=True):
            pass


async def test_a_child_is_another_owner_though_it_has_our_context(world, client):
    async def inner():
        async with client.lock("a", timeout=0.05, reentrant=True):
            pass

    async with client.lock("a"):
        with pytest.raises(LockTimeout):
            if world.is_async:
                await world.spawn(inner())
            else:
                contextvars.copy_context().run(inner().send, None)


async def test_reentry_costs_no_round_trip_and_keeps_the_fence(world, proxy, db):
    client = await world.listening(proxy.url)
    lock = client.lock("a", reentrant=True)
    async with lock as outer:
        sent = len(proxy.requests)
        async with lock as inner, client.lock("a", reentrant=True, shared=True) as reader:
            assert inner.fence == reader.fence == outer.fence
            extra = await lock.acquire()
            await extra.release()
            await extra.release()
        assert len(proxy.requests) == sent
        assert outer.held and not inner.held
    assert leftovers(db) == []


async def test_the_lock_is_freed_by_whichever_entry_ends_last(client, db):
    async with client.lock("a"):
        inner = await client.lock("a", reentrant=True).acquire()
    assert inner.held and db.exists("lock:a")
    await inner.release()
    assert leftovers(db) == []


async def test_a_loss_reaches_every_level_of_reentry(world, client, other):
    lock = client.lock("a", reentrant=True)
    with pytest.raises(LockLost):
        async with lock as outer, lock as inner:
            await world.spawn(other.force_release("a"))
            await world.until(lambda: inner.lost)
    assert outer.lost and inner.lost
    assert not world.is_cancelling()


async def test_lock_all_reenters_the_names_already_held(client, db):
    async with client.lock("b") as outer:
        async with client.lock_all(["a", "b", "c"], reentrant=True) as inner:
            assert list(inner.fences) == ["a", "b", "c"] and inner.fences["b"] == outer.fence
        assert leftovers(db) == [b"lock:b"]


@pytest.mark.parametrize("reentrant", [False, True])
async def test_a_reader_cannot_upgrade(client, reentrant):
    async with client.lock("a", shared=True):
        with pytest.raises(Deadlock):
            async with client.lock("a", reentrant=reentrant):
                pass


async def test_current_lease_is_the_innermost(client):
    assert current_lease() is None
    async with client.lock("a") as outer:
        async with client.lock("b") as inner:
            assert current_lease() is real(inner)
        assert current_lease() is real(outer)
    assert current_lease() is None


@pytest.mark.not_on_trio("a cancel scope must be left in its own task, and in order")
async def test_blocks_may_be_left_out_of_order(client, db):
    first, second = client.lock("a"), client.lock("b")
    await first.__aenter__()
    await second.__aenter__()
    await first.__aexit__(None, None, None)
    assert current_lease().name == "b" and leftovers(db) == [b"lock:b"]
    await second.__aexit__(None, None, None)
    assert current_lease() is None


@pytest.mark.not_on_trio("a cancel scope must be left in its own task, and in order")
async def test_a_block_may_be_left_in_another_thread_and_context(world, client, db):
    lock = client.lock("a")
    await world.spawn(lock.__aenter__())
    await world.spawn(lock.__aexit__(None, None, None))
    assert leftovers(db) == []


@pytest.mark.not_on_trio("a cancel scope must be left in its own task, and in order")
async def test_a_with_statement_that_moves_between_threads_leaves_its_own_block(world, client):
    semaphore = client.semaphore("a", 2)

    async def dependency():
        async with semaphore as lease:
            yield lease

    def sync_dependency():
        with real(semaphore) as lease:
            yield lease

    async def advance(generator):
        return await anext(generator, None) if world.is_async else next(generator, None)

    requests = [dependency() if world.is_async else sync_dependency() for _ in range(2)]
    first, second = [await world.spawn(advance(request)) for request in requests]
    await world.spawn(advance(requests[0]))
    assert (first.held, second.held) == (False, True)
    await world.spawn(advance(requests[1]))
    assert not second.held


async def test_a_lease_is_a_block_too(world, client, other, db):
    async with await client.lock("a").try_acquire() as lease:
        assert current_lease() is real(lease)
        with pytest.raises(Deadlock):
            await client.lock("a").acquire()
    assert leftovers(db) == []
    with pytest.raises(LockLost, match="released"):
        async with lease:
            pytest.fail("the body ran")
    with pytest.raises(LockLost):
        async with await client.lock("a").acquire() as lease:
            await world.spawn(other.force_release("a"))
            await world.until(lambda: lease.lost)


@pytest.mark.not_on_trio("a cancel scope must be left in its own task, and in order")
async def test_an_exit_never_guesses_between_leases(world, client):
    lock = client.semaphore("a", 2)
    leases = await world.gather([lock.__aenter__(), lock.__aenter__()])
    with pytest.raises(LockError, match="cannot tell"):
        await world.spawn(lock.__aexit__(None, None, None))
    assert all(lease.held for lease in leases)


async def test_a_sync_block_inside_an_async_one_is_nested(server):
    async with redislock.AsyncClient(server.url) as client, client.lock("a"):
        with redislock.Client(server.url) as blocking, pytest.raises(Deadlock), blocking.lock("a"):
            pass
