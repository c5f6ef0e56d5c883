"""What only the new version can do, beside an old process that knows nothing of it."""

import contextlib

import pytest

from ..support.deployments import wait_for
from .peers import WITHIN, Peer, Raised, await_waiters
from .test_cache import KEY, VALUES, start_paused
from .test_locks import NAME

TAGS = ["shop:商品"]
KETTLE = "Product(name='Kettle', price=Decimal('29.50'))"


@pytest.mark.parametrize("tags", [[], TAGS], ids=["untagged", "tagged"])
def test_a_typed_value_is_plain_json_to_the_old(old, new, tags):
    assert new.get_product(KEY, "Kettle", "29.50", tags=tags) == KETTLE
    assert old.get(KEY, "a miss") == {"name": "Kettle", "price": "29.50"}
    assert new.get_product(KEY, "a miss", "0", tags=tags) == KETTLE


def test_an_old_value_is_a_typed_hit_only_if_it_fits(old, new):
    old.get("fits", {"name": "Kettle", "price": "29.50"})
    assert new.get_product("fits", "a miss", "0") == KETTLE
    old.get("differs", {"title": "Kettle"})
    assert new.get_product("differs", "Kettle", "29.50") == KETTLE
    assert new.queries() == ["differs"]


def test_an_annotated_function_shares_plain_results_with_the_old(old, new):
    new.get_annotated("by new", {"a": [1]})
    old.get("by old", {"b": [2]})
    assert (old.get("by new", "a miss"), new.get_annotated("by old", {})) == ({"a": [1]}, {"b": [2]})


@pytest.mark.parametrize("options", [{}, {"stale": 60}], ids=["plain", "stale"])
def test_a_tagged_value_is_a_hit_for_the_old(old, new, options):
    assert None in VALUES
    for number, value in enumerate(VALUES):
        new.get(key := f"{KEY}:{number}", value, tags=TAGS, **options)
        assert repr(old.get(key, "a miss", **options)) == repr(value)
    assert old.queries() == []


@pytest.mark.parametrize("value", ["before", None])
def test_the_old_invalidates_and_overwrites_a_tagged_value(old, new, value):
    new.get(KEY, value, tags=TAGS)
    old.invalidate(KEY)
    assert new.get(KEY, "after", tags=TAGS) == "after"
    old.write(KEY, "written", ttl=60)
    assert new.get(KEY, "a miss") == "written"


@pytest.mark.parametrize("value", ["before", None])
def test_an_old_value_cannot_hide_from_a_tag(old, new, value):
    """Even where the stamps of an earlier value, which the old version leaves behind, still stand."""
    new.get(KEY, "stamped", tags=TAGS)
    old.invalidate(KEY)
    assert old.get(KEY, value) == value
    assert new.get(KEY, "after", tags=TAGS) == "after"


@pytest.mark.parametrize("value", ["before", None])
def test_the_old_sees_an_invalidated_tag_only_after_a_new_reader_has(old, new, value):
    new.get(KEY, value, tags=TAGS)
    new.invalidate_tag(*TAGS)
    assert old.get(KEY, "a miss") == value
    assert new.get(KEY, "after", tags=TAGS) == old.get(KEY, "a miss") == "after"


def test_a_batch_loads_its_own_keys_and_then_waits_for_an_old_loader(old, new, db):
    loader = start_paused(old, "get", "by old")
    batch = new.start("get_many", ["a", KEY, "b"], "by new")
    await_waiters(db, KEY, 1)
    assert old.get("a", "a miss") == "by new" and not batch.done()
    old.resume()
    assert batch.result() == {"a": "by new", KEY: loader.result(), "b": "by new"}
    assert (old.queries(), new.queries()) == ([KEY], [["a", "b"]])


def test_an_old_reader_waits_for_a_batch_and_an_old_invalidation_voids_part_of_it(old, new, db):
    batch = new.start("get_many", [KEY, "voided"], "by new", pause=True)
    wait_for(new.queries, WITHIN)
    reader = old.start("get", KEY, "loaded again")
    await_waiters(db, KEY, 1)
    old.invalidate("voided")
    new.resume()
    assert reader.result() == batch.result()[KEY] == "by new"
    assert old.get("voided", "after") == "after"


def test_a_takeover_holder_hands_over_to_an_old_waiter(old, new, db):
    held = new.acquire(NAME, takeover=1)
    waiter = old.start("acquire", NAME)
    await_waiters(db, NAME, 1)
    new.release(held)
    assert waiter.result() > held
    with pytest.raises(Raised, match=r"^LockTimeout"):  # an old holder never agreed to be replaced
        new.acquire(NAME, takeover=1, timeout=1.5)
    assert not old.lost(waiter.result())


def test_an_old_waiter_keeps_its_place_when_a_killed_holder_is_taken_over(old, new, server, db):
    with contextlib.closing(Peer("new", "sync")) as doomed:
        doomed.connect(server.url)
        held = doomed.acquire(NAME, takeover=1)
        wait_for(lambda: db.keys("*}presence:*"), WITHIN)
        first = old.start("acquire", NAME)
        await_waiters(db, NAME, 1)
        second = new.start("acquire", NAME, takeover=1)
        await_waiters(db, NAME, 2)
        assert not first.done()
    assert first.result() > held and not second.done()
    old.release(first.result())
    assert second.result() > first.result()


def test_a_token_with_a_place_in_it_is_an_ordinary_token_to_the_old(old, new, db):
    held = new.acquire_here(NAME, label="nightly report")
    waiter = old.start("acquire", NAME)
    await_waiters(db, NAME, 1)
    seen_by_new, (holder,) = new.inspect(NAME), old.inspect(NAME)["holders"]
    assert "worker.py:" in seen_by_new["holders"][0]["where"] and "worker.py:" in holder["token"]
    assert seen_by_new["waiters"][0]["where"] is None
    assert (holder["token"], holder["pid"], holder["label"]) == (new.token(held), new.pid, "nightly report")
    assert old.force_release(NAME, holder["token"])
    assert waiter.result() > held
    assert new.inspect(NAME)["holders"][0]["where"] is None
