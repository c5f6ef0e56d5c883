"""`confirm_release=False`: one round trip a lock."""

import pytest

from redislock import LockError
from redislock.locks import scripts

from ..support.deployments import Cluster, Independent, Replicated, leftovers
from ..support.world import session_of


@pytest.mark.parametrize(
    ("settings", "options"), [({"confirm_release": False}, {}), ({}, {"confirm_release": False})]
)
async def test_the_release_is_sent_at_once_and_not_waited_for(world, proxy, db, settings, options):
    client = await world.listening(proxy.url, **settings)
    await world.until(lambda: not session_of(client).cleanup.is_busy)
    async with client.lock_all(["a", "b"], **options) as lease:
        proxy.hold("replies")
    await world.until(lambda: not db.exists("lock:a", "lock:b"))
    assert not lease.held and session_of(client).cleanup.is_busy
    proxy.resume()
    await world.until(lambda: not session_of(client).cleanup.is_busy, 1)
    assert not lease.lost and client.stats()["released"] == 2


async def test_a_lock_can_ask_for_confirmation_again(world, db):
    with pytest.raises(LockError, match="was lost"):
        async with world.client(confirm_release=False).lock("a", confirm_release=True):
            db.delete("lock:a")


async def test_a_loss_reaches_on_lost_and_not_the_exit(world, db):
    told = []
    async with (await world.listening(confirm_release=False)).lock("a", on_lost=told.append) as lease:
        db.delete("lock:a")
    await world.until(lambda: told, 1)
    assert lease.lost and len(told) == 1


async def test_waiters_here_and_elsewhere_are_handed_the_lock(world, other):
    async def visit(client):
        async with client.lock("a"):
            return True

    client = await world.listening(confirm_release=False)
    async with client.lock("a"):
        jobs = [world.spawn(visit(each)) for each in (client, other, client)]
        await world.queued(other, "a", 3)
    await world.until(lambda: all(job.done() for job in jobs), 2)


@pytest.mark.parametrize("call", ["try_acquire", "semaphore", "locked", "inspect"])
async def test_the_next_call_does_not_overtake_a_release_that_must_be_sent_again(world, db, call):
    client = await world.listening(confirm_release=False)
    async with client.lock("a", shared=True):
        db.script_flush()
        db.script_load(scripts.ACQUIRE.source), db.script_load(scripts.INSPECT.source)
    if call in ("try_acquire", "semaphore"):
        assert await (client.lock("a") if call == "try_acquire" else client.semaphore("a", 2)).try_acquire()
    else:
        assert not await (client.lock("a").locked() if call == "locked" else client.inspect("a"))


@pytest.mark.parametrize("kind", [Replicated, Cluster])
async def test_a_try_always_follows_its_own_release(world, kind):
    with kind() as deployment:
        client = world.client(deployment.url, confirm_release=False)
        for number in range(300):
            await (await client.lock(f"n{number // 100}").try_acquire()).release()


async def test_a_lost_reply_is_no_loss(world, proxy, db):
    client = await world.listening(proxy.url, confirm_release=False)
    async with client.lock("a") as lease:
        proxy.lose_reply_to(scripts.RELEASE.sha)
    await world.until(lambda: not session_of(client).cleanup.is_busy)
    assert not lease.lost and not db.exists("lock:a")


@pytest.mark.parametrize("ending", ["await client.aclose()", "pass"])
async def test_a_close_or_an_exit_sends_what_is_left(child, db, ending):
    process = child(f"""
        import redis
        client = world.client(url, confirm_release=False)
        async with client.lock("a"):
            redis.Redis.from_url(url).script_flush()
        {ending}
    """)
    assert process.wait() == 0 and leftovers(db) == []


async def test_it_is_refused_by_a_quorum_and_when_it_is_no_bool(world):
    with pytest.raises(TypeError, match="confirm_release"):
        world.client(confirm_release="no")
    with Independent(3) as nodes, pytest.raises(LockError, match="confirm_release"):
        world.quorum(nodes.urls).lock("a", confirm_release=False)
