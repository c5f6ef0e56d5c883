import pickle

import pytest

import redislock
from redislock import LockError
from redislock.cache import Cache
from redislock.jobs import AsyncWriteBehind, WriteBehind, protocol

from ..support.deployments import land_late, leftovers
from ..support.jobs import twin
from ..support.twins import cache_of, returning
from ..support.world import drive, real
from ..testing.test_advance import fake  # noqa: F401 (a fixture)
from .test_deploys import ORDER, Old, Stricter, Wider


class Table(dict):
    """The database."""

    def __init__(self, world):
        self.world, self.batches, self.bad, self.meanwhile = world, [], set(), None

    async def save(self, rows):
        if meanwhile := self.meanwhile:
            self.meanwhile = None
            await meanwhile()
        if self.bad & rows.keys():
            raise KeyError("bad row")
        self.batches.append(rows)
        self.update(rows)

    def behind(self, source=None, client=None, **options):
        world = self.world
        cache = real(cache_of(world, client or world.client(source)))
        if world.is_async:
            return AsyncWriteBehind(cache, "prices", self.save, **options)
        return twin(world, WriteBehind(cache, "prices", lambda rows: drive(self.save(rows)), **options))

    async def read(self, cache, key="k", **options):
        return await cache.get_or_load(key, returning(self.world, self.get(key, "older")), ttl=60, **options)


@pytest.fixture
def table(world):
    return Table(world)


@pytest.fixture
def reader(world, other):
    """It knows nothing of write-behind."""
    return cache_of(world, other)


async def test_writes_become_one_and_the_value_expires_only_once_saved(table, reader, db, server):
    behind = table.behind(batch_size=2)
    for number in range(9):
        await behind.set(f"k{number % 3}", number, ttl=5)
    server.advance(3600)
    assert await table.read(reader, "k2") == 8 and not table
    assert await behind.flush() == 3 and await behind.flush() == 0
    assert table.batches == [{"k0": 6, "k1": 7}, {"k2": 8}]
    assert all(db.pttl(key) > 0 for key in leftovers(db) if not key.endswith(b"}run"))
    assert await reader.get_or_load("k2", returning(table.world, "not loaded"), ttl=1) == 8


async def test_no_read_is_older_whatever_becomes_of_the_copy(world, table, reader, db):
    await table.behind().set("k", "new", ttl=60)
    await reader.invalidate("k")
    assert await table.read(reader) == "new"
    db.delete(*db.keys("*value:k"))
    assert await reader.get_many(["k"], returning(world, {"k": "older"}), ttl=60, tags=["t"]) == {"k": "new"}
    await reader.invalidate_tag("t")
    assert await table.read(reader, tags=["t"], stale=5, sliding=True) == "new"


async def test_a_set_voids_a_load_and_reaches_local_tiers(world, table, other):
    behind, reader = table.behind(), cache_of(world, other, local_size=10)

    async def load():
        await behind.set("k", "new", ttl=60)
        return "older"

    await reader.get_or_load("k", load if world.is_async else lambda: drive(load()), ttl=60)
    assert await table.read(reader) == "new"

    async def is_newest():
        return await table.read(reader) == "newest"

    await behind.set("k", "newest", ttl=60)
    await world.until(is_newest)


async def test_a_set_during_a_save_is_saved_after_it(table, reader):
    behind, rival = table.behind(), table.behind()

    async def meanwhile():
        await rival.set("k", 2, ttl=60)
        assert await rival.flush() == 0

    await behind.set("k", 1, ttl=60)
    table.meanwhile = meanwhile
    await behind.flush()
    await reader.invalidate("k")
    assert await table.read(reader) == 2
    await rival.flush()
    assert table.batches == [{"k": 1}, {"k": 2}]
    assert table.batches[0].versions["k"] < table.batches[1].versions["k"]


async def test_a_bad_row_blocks_no_other_and_is_not_lost(table, reader):
    behind, table.bad = table.behind(), {"k3"}
    for number in range(8):
        await behind.set(f"k{number}", number, ttl=60)
    for _ in range(7):
        with pytest.raises(KeyError, match="bad row"):
            await behind.flush()
    assert len(table) == 7 and await table.read(reader, "k3") == 3
    table.bad = set()
    assert await behind.flush() == 1 and table["k3"] == 3


async def test_concurrent_sets_and_workers_end_in_agreement(world, table, reader):
    clients = [world.client() for _ in range(2)]
    workers = [world.spawn(table.behind(client=each, delay=0).run()) for each in clients]

    async def write(name, behind):
        for number in range(25):
            await behind.set("k", f"{name}{number}", ttl=60)

    async def agree():
        return table.get("k") == await table.read(reader) and table["k"].endswith("24")

    await world.gather(write(name, table.behind(delay=0)) for name in "abc")
    await world.until(agree)
    versions = [batch.versions["k"] for batch in table.batches]
    assert versions == sorted(versions)
    for client in clients:
        await client.aclose()
    for worker in workers:
        await worker


async def test_run_waits_for_the_delay_and_more_writes_do_not_put_it_off(table, server):
    behind = table.behind(delay=100)
    await behind.set("k", 1, ttl=60)
    server.advance(60)
    await behind.set("k", 2, ttl=60)
    await behind.set("later", 3, ttl=60)
    await behind.run(0)
    assert not table
    server.advance(40)
    await behind.run(0)
    assert table.batches == [{"k": 2, "later": 3}]


async def test_a_write_that_its_worker_has_overtaken_gets_another_job(table, db, monkeypatch):
    behind, put = table.behind(), protocol.Behind.set

    def after_a_worker(*arguments):
        monkeypatch.undo()
        with redislock.Client(table.world.server.url) as client:
            WriteBehind(Cache(client), "prices", table.update).flush()
        return put(*arguments)

    monkeypatch.setattr(protocol.Behind, "set", after_a_worker)
    await behind.set("k", 1, ttl=60)
    assert await behind.flush() == 1 and table == {"k": 1}


async def test_a_late_copy_of_a_set_changes_nothing(table, reader, proxy, db):
    behind = table.behind(proxy.url)
    for value in ("warm", "earlier!", "second"):
        await behind.set("k", value, ttl=60)
    land_late(db, late := next(each for each in proxy.requests if b"earlier!" in each))
    await behind.flush()
    land_late(db, late)
    assert await table.read(reader) == table["k"] == "second" and not db.keys("*unsaved:*")


async def test_an_unsaved_value_outlasts_a_change_of_its_type(world, table, reader):
    await table.behind(type=Old).set("k", ORDER, ttl=60)
    wider = Wider(7, ORDER.total)
    assert await table.read(reader, type=Wider) == wider
    assert await reader.get_many(["k"], returning(world, {}), ttl=60, type=Wider) == {"k": wider}
    for doomed in (table.read(reader, type=Stricter), table.behind(type=Stricter).flush()):
        with pytest.raises(LockError, match="unsaved value"):
            await doomed
    assert await table.behind(type=Wider).flush() == 1 and table == {"k": wider}


async def test_it_leaves_alone_the_jobs_of_a_queue_with_its_name(table, queues):
    queue = queues(name="prices")
    await queue.put("work", key="k")
    with pytest.raises(LockError, match="also a Queue's"):
        await table.behind().flush()
    async with queue.take(5) as job:
        assert (job.value, job.attempt) == ("work", 1)


def test_on_fakeredis_and_after_pickling(fake, capsys):  # noqa: F811
    with redislock.Client(fake.url) as client:
        behind = WriteBehind(Cache(client), "prices", print)
        behind.set("k", None, ttl=60)
        twin = pickle.loads(pickle.dumps(behind))
        with twin._cache._client:
            assert twin.flush() == 1 and capsys.readouterr().out == "{'k': None}\n"
