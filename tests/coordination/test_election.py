"""Leader election: standing again, and watching."""

import os
import socket

import pytest

import redislock
from redislock import LockTimeout, LockUnavailable
from redislock.testing import Server

from ..cli.test_doctor import restricted
from ..support.deployments import Cluster, Independent, Sentinel
from ..support.world import Awaited, drive, real
from ..transport.upsets import SLACK, crash, timed


class Twin:
    """An election of either kind, with the async interface."""

    def __init__(self, world, client, name="boss", **options):
        self.world, self.real = world, real(client).election(name, **options)

    async def run(self, lead):
        if self.world.is_async:
            return await self.real.run(lead)
        return self.real.run(lambda lease: drive(lead(Awaited(lease))))

    async def leader(self):
        return await self.real.leader() if self.world.is_async else self.real.leader()

    def watch(self):
        """A list that grows with each change, until the client is closed."""
        seen = []

        async def follow():
            with pytest.raises(LockUnavailable, match="closed"):
                if self.world.is_async:
                    async for leader in self.real.watch():
                        seen.append(leader)
                else:
                    seen.extend(self.real.watch())

        self.world.spawn(follow())
        return seen

    def stand(self):
        """It leads until `resign`. `terms` grows with each."""
        self.terms, self._resigns = [], False

        async def lead(lease):
            self.terms.append(lease)
            await self.world.until(lambda: self._resigns or lease.lost, 60)
            return lease.fence if lease.held and len(real(lease)._session.servers.transports) == 1 else None

        self.job = self.world.spawn(self.run(lead))
        return self

    async def resign(self):
        self._resigns = True
        return await self.job


async def test_candidates_lead_in_turn_and_a_watcher_is_pushed_each_change(world, client, other, db):
    seen = (watcher := Twin(world, world.client())).watch()
    await world.until(lambda: seen == [None] and db.pubsub_channels("*leader:boss"))
    first = Twin(world, client, id="web-1").stand()
    await world.until(lambda: seen == [None, "web-1"], SLACK)
    second = Twin(world, other, id="web 2 ✓").stand()
    await world.queued(client, "boss", 1)
    await world.sleep(0.3)  # a watcher's last look without a subscription
    db.config_resetstat()
    await world.sleep(0.5)
    assert "cmdstat_evalsha" not in db.info("commandstats")
    assert await watcher.leader() == "web-1" and not second.terms
    assert await first.resign() == first.terms[0].fence
    await world.until(lambda: seen[-1] == "web 2 ✓", SLACK)
    await second.resign()
    await world.until(lambda: seen == [None, "web-1", "web 2 ✓", None], SLACK)


async def test_the_default_id_is_the_host_and_pid_and_a_min_hold_is_no_leader(world, client):
    candidate = Twin(world, client, min_hold=60).stand()
    await world.until(lambda: candidate.terms)
    assert await candidate.leader() == f"{socket.gethostname()}:{os.getpid()}"
    await candidate.resign()
    assert await candidate.leader() is None


@pytest.mark.parametrize("ending", ["returns", "raises", "checks"])
async def test_it_stands_again_however_a_lost_term_ends(world, client, other, ending):
    terms = []

    async def lead(lease):
        terms.append(lease.fence)
        if len(terms) > 1:
            return "done"
        await other.force_release("boss")
        assert await lease.wait_lost(5)
        if ending == "raises":
            raise RuntimeError("the database refused a stale fence")
        return lease.check() if ending == "checks" else "deposed"

    assert await Twin(world, client, cancel_on_lost=False).run(lead) == "done"
    assert terms[0] < terms[1]


async def test_an_error_while_leading_ends_the_run_and_frees_the_lock(world, client):
    async def lead(_lease):
        raise KeyError("a bug")

    with pytest.raises(KeyError):
        await Twin(world, client).run(lead)
    assert await client.inspect("boss") is None


async def test_it_waits_for_a_server_that_is_down_at_first_and_later(world, server, proxy):
    proxy.go_down()
    candidate = Twin(world, world.client(proxy.url), ttl=0.5).stand()
    await world.sleep(0.2)
    proxy.resume()
    await world.until(lambda: candidate.terms)
    proxy.go_down()
    await world.until(lambda: candidate.terms[0].lost)
    await world.sleep(0.7)  # longer than an acquire retries
    proxy.resume()
    await world.until(lambda: len(candidate.terms) == 2)
    assert await candidate.resign()


async def test_an_outage_that_the_leaders_own_call_meets_is_no_reason_to_end(world, proxy):
    terms = []

    async def lead(lease):
        terms.append(lease)
        proxy.lose_reply_to(b"APPEND" if len(terms) == 1 else None)
        return await lease.call("APPEND", "log", "x")

    assert await Twin(world, await world.listening(proxy.url)).run(lead) in (1, 2)
    assert len(terms) == 2


async def test_what_waiting_cannot_cure_ends_it(world, server, client, other, proxy):
    async def lead(_lease):
        raise AssertionError

    wrong = world.client(restricted(server).replace(":pw@", ":wrong@"))
    with pytest.raises(LockUnavailable, match="password"):
        await Twin(world, wrong).run(lead)
    await other.lock("boss").acquire()
    with pytest.raises(LockTimeout):
        await Twin(world, client, timeout=0.1).run(lead)
    proxy.go_down()
    with pytest.raises(LockUnavailable):
        await Twin(world, world.client(proxy.url), timeout=0.2).run(lead)
    standing = world.spawn(Twin(world, client).run(lead))
    await world.queued(other, "boss", 1)
    await client.aclose()
    with pytest.raises(LockUnavailable, match="closed"):
        await standing


async def test_the_timeout_is_for_all_tries_together(world, proxy, other):
    async def lead(_lease):
        raise AssertionError

    async def stand():
        with pytest.raises(LockTimeout):
            await Twin(world, world.client(proxy.url), timeout=2.5).run(lead)

    await other.lock("boss").acquire()
    proxy.go_down()
    standing = world.spawn(timed(stand()))
    await world.sleep(1.6)
    proxy.resume()
    assert 2.49 <= (await standing)[1] < 2.5 + SLACK


async def test_a_watcher_moves_with_its_client_to_a_later_server(world, server):
    redislock.configure(server.url)
    seen = Twin(world, client := world.client(...)).watch()
    await world.until(lambda: seen)
    with Server() as later:
        redislock.configure(later.url, prefix="shop:")
        candidate = Twin(world, world.client(later.url, prefix="shop:"), id="there").stand()
        await world.until(lambda: seen == [None, "there"], 1 + SLACK)
        await candidate.resign()
        await world.until(lambda: seen == [None, "there", None], SLACK)
        await client.aclose()


async def test_a_watcher_learns_the_final_state_after_a_gap(world, proxy, client):
    seen = Twin(world, world.client(proxy.url)).watch()
    first = Twin(world, client, id="first").stand()
    await world.until(lambda: seen[-1:] == ["first"])
    proxy.go_down()
    await first.resign()
    second = Twin(world, client, id="second").stand()
    await world.until(lambda: second.terms)
    proxy.resume()
    await world.until(lambda: seen[-1] == "second", 1 + SLACK)
    await second.resign()


async def test_a_restart_deposes_nobody_in_a_watchers_eyes(world, server, proxy, client):
    leader = Twin(world, world.client(proxy.url), id="steady").stand()
    seen = Twin(world, client).watch()
    await world.until(lambda: seen[-1:] == ["steady"])
    proxy.go_down()
    await crash(world, server)
    asked = world.spawn(Twin(world, world.client()).leader())
    await world.sleep(0.3)
    proxy.resume()
    assert await asked == "steady" and seen[-1] == "steady" and seen.count("steady") == 1
    await leader.resign()


CANDIDATE = """
from tests.coordination.test_election import Twin
async def lead(lease):
    say("leading")
    await lease.wait_lost()
await Twin(world, world.client(url), id=str(os.getpid()), {options}).run(lead)
"""


async def test_processes_through_a_kill_and_an_outage(world, server, child, client):
    seen = Twin(world, client).watch()
    nodes = {str((node := child(CANDIDATE.format(options="takeover=0.3"))).pid): node for _ in range(3)}
    await world.queued(client, "boss", 2)
    await world.until(lambda: seen[-1] in nodes)
    nodes.pop(seen[-1]).kill()
    await world.until(lambda: seen[-1] in nodes, 0.5 + SLACK)
    await crash(world, server, down=0.5)
    await world.queued(client, "boss", 1)
    await world.until(lambda: is_seen(world, client, seen))
    assert seen[-1] in nodes and all(node.poll() is None for node in nodes.values())


async def is_seen(world, client, seen):
    return seen[-1] == await Twin(world, client).leader()


async def test_a_watcher_sees_a_dead_leader_expire(world, child, client):
    node = child(CANDIDATE.format(options="ttl=0.5"))
    node.line()
    seen = Twin(world, client).watch()
    await world.until(lambda: seen == [str(node.pid)])
    node.kill()
    await world.until(lambda: seen == [str(node.pid), None], 0.5 + SLACK)


@pytest.mark.parametrize("kind", [Cluster, Sentinel, Independent])
async def test_on_other_topologies(world, kind):
    with kind() as deployment:

        def connect():
            return world.quorum(deployment.urls) if kind is Independent else world.client(deployment.url)

        seen = Twin(world, watcher := connect()).watch()
        await world.until(lambda: seen)
        candidate = Twin(world, connect(), id="one").stand()
        await world.until(lambda: seen == [None, "one"])
        await candidate.resign()
        await world.until(lambda: seen == [None, "one", None])
        await watcher.aclose()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"id": ""}, ValueError),
        ({"id": 7}, TypeError),
        ({"label": "x"}, TypeError),
        ({"shared": True}, TypeError),
    ],
)
async def test_bad_options(client, options, error):
    with pytest.raises(error, match="id"):
        real(client).election("boss", **options)


async def test_wait_lost(world, client, other):
    lost, released = await client.lock("a").acquire(), await client.lock("b").acquire()
    waits = [world.spawn(lease.wait_lost()) for lease in (lost, lost, released)]
    was_lost, took = await timed(lost.wait_lost(0.05))
    assert not was_lost and took >= 0.05 and not any(wait.done() for wait in waits)
    await other.force_release("a")
    await released.release()
    assert [await wait for wait in waits] == [True, True, False]
    assert await lost.wait_lost() and not await released.wait_lost()
    assert await (await client.lock("c", ttl=0.05, renew=False).acquire()).wait_lost(5)
