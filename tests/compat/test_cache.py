"""Old and new processes on one cache key and one Bloom filter."""

import pytest

import redislock
from redislock.cache import Cache
from redislock.jobs import WriteBehind

from ..support.deployments import wait_for
from .peers import WITHIN, Raised, await_waiters

KEY = "preis:商品 1"
VALUES = [
    *(None, True, False, 0, "", [], {}, "null", "rc1 n 0 "),
    *(2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1),
    *(1.0, -0.0, 0.1 + 0.2, 1e16, 1e22, 1e-7, 2.0**64, 5e-324, 1.7976931348623157e308),
    *("größe 商品 🔒", '"\\/\n\t\x00\x7f', "\u2028\ufeff\uffff", "é" * 100_000),
    {"z": [1, 1.0, None, {"商品": "🔒"}], "a": {}, "": "1"},
]
# The release refuses to store these. Its JSON parser rejects some, and turns the integers into floats.
BEYOND_THE_RELEASE = [2**64, -(2**63) - 1, {"id": [10**30 + 1]}, "\ud800", float("inf"), float("nan")]


def start_paused(peer, method, value, **options):
    """Starts a load or a write, which holds the key's lock until `resume`."""
    job = peer.start(method, KEY, value, pause=True, **options)
    wait_for(peer.queries, WITHIN)
    return job


def test_there_is_one_load_between_them(one, other, db):
    loader = start_paused(one, "get", "loaded")
    waiters = [other.start("get", KEY, "loaded again") for _ in range(3)]
    await_waiters(db, KEY, 1)  # one for each process
    one.resume()
    assert [job.result() for job in (loader, *waiters)] == ["loaded"] * 4
    assert (one.queries(), other.queries()) == ([KEY], [])


def test_a_failed_load_is_reported_to_the_waiter(one, other, db):
    loader = start_paused(one, "get", None, fail=True)
    waiter = other.start("get", KEY, "loaded again")
    await_waiters(db, KEY, 1)
    one.resume()
    with pytest.raises(Raised, match=r"^ZeroDivisionError"):
        loader.result()
    if other.version == "new":
        assert waiter.result() == other.get(KEY, "a later load") == "loaded again"
        return
    with pytest.raises(Raised, match=r"^LoadFailed: .*ZeroDivisionError"):
        waiter.result()
    assert other.get(KEY, "a later load") == "a later load"


@pytest.mark.parametrize("options", [{}, {"stale": 60}], ids=["plain", "stale"])
def test_a_value_is_a_hit_for_the_other(one, other, options):
    for number, value in enumerate(VALUES):
        key = f"{KEY}:{number}"
        one.get(key, value, **options)
        # By repr, which tells 1 from 1.0 and True, and 0.0 from -0.0.
        assert repr(other.get(key, "a miss", **options)) == repr(value)
    assert other.queries() == []


def test_a_value_is_refused_unless_the_other_reads_it_exactly(one, other):
    for number, value in enumerate(BEYOND_THE_RELEASE):
        key = f"{KEY}:{number}"
        try:
            one.get(key, value)
        except Raised as error:
            assert str(error).startswith("TypeError")
            value = "a miss"
        assert repr(other.get(key, "a miss")) == repr(value)


@pytest.mark.parametrize("change", ["invalidate", "write"])
def test_a_change_reaches_the_local_tier(one, other, db, change):
    def is_served_locally():
        hits = db.info("stats")["keyspace_hits"]
        assert other.get(KEY, "a miss", local=True) == "before"
        return db.info("stats")["keyspace_hits"] == hits

    one.get(KEY, "before")
    wait_for(is_served_locally, WITHIN)
    if change == "write":
        one.write(KEY, "after")
    else:
        one.invalidate(KEY)
    wait_for(lambda: other.get(KEY, "after", local=True) == "after", WITHIN)


def test_an_invalidation_voids_a_load_under_way(one, other):
    loader = start_paused(one, "get", "before")
    other.invalidate(KEY)
    one.resume()
    assert loader.result() == "before"
    assert other.get(KEY, "after") == "after"


@pytest.mark.parametrize(("options", "seen"), [({}, "reloaded"), ({"ttl": 60}, "written")])
def test_a_reader_waits_for_a_write(one, other, db, options, seen):
    other.get(KEY, "before")
    writer = start_paused(one, "write", "written", **options)
    reader = other.start("get", KEY, "reloaded")
    await_waiters(db, KEY, 1)
    one.resume()
    assert (writer.result(), reader.result()) == ("written", seen)
    assert one.get(KEY, "a miss") == seen


def test_writers_take_turns(one, other, db):
    first = start_paused(one, "write", "first", ttl=60)
    second = other.start("write", KEY, "second", ttl=60)
    await_waiters(db, KEY, 1)
    assert other.queries() == []
    one.resume()
    assert (first.result(), second.result()) == ("first", "second")
    assert one.get(KEY, "a miss") == "second"


# A filter that cannot be read lets every key through, so each test also has keys that must be turned away.
BUILT, ADDED, ABSENT = ([f"{kind}:商品{number}" for number in range(20)] for kind in ("b", "a", "x"))


@pytest.mark.parametrize("removable", [False, True])
def test_a_filter_built_by_one_is_tested_and_added_to_by_the_other(one, other, removable):
    one.build("rows", BUILT, removable=removable)
    assert other.known("rows", BUILT + ADDED + ABSENT) == BUILT
    other.add("rows", ADDED)
    assert one.known("rows", BUILT + ADDED + ABSENT) == BUILT + ADDED
    assert [other.get(key, "a row", bloom="rows") for key in (BUILT[0], ABSENT[0])] == ["a row", None]


def test_a_key_is_removed_from_a_filter_by_the_other(one, other):
    one.build("rows", BUILT, removable=True)
    for key in BUILT[:10]:
        other.remove("rows", key)
    assert one.known("rows", BUILT) == other.known("rows", BUILT) == BUILT[10:]


def test_both_read_a_write_behind_until_it_is_saved(one, other, server):
    with redislock.Client(server.url) as client:
        behind = WriteBehind(Cache(client), "prices", dict)
        loader = start_paused(one, "get", "older")
        behind.set(KEY, "new", ttl=1)
        one.resume()
        loader.result()
        server.advance(3600)
        assert one.get(KEY, "older") == other.get(KEY, "older") == "new"
        behind.flush()
        server.advance(2)
        assert other.get(KEY, "loaded") == "loaded"
