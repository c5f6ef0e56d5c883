"""What the state machine does not show of restore.lua."""

import pytest

from redislock.locks import scripts

from ..model.store import KEYS, LOCK


@pytest.mark.parametrize("value", [b"another library's", b"redislock/2 x 1 a-1 1 host "])
def test_a_key_that_is_not_ours_is_left_alone(db, value):
    db.set(LOCK, value)
    assert db.eval(scripts.RESTORE.source, 6, *KEYS, "a-1 1 host ", "x", 5, 1000, 2**50) == 0
    assert db.get(LOCK) == value


@pytest.mark.parametrize("mode", ["x", "r"])
def test_a_second_copy_writes_too_so_that_wait_counts_it(db, mode):
    for owner in ["a-1 1 host "] * 2 + ["a-2 1 host "] * 2 * (mode == "r"):
        before = db.info("persistence")["rdb_changes_since_last_save"]
        assert db.eval(scripts.RESTORE.source, 6, *KEYS, owner, mode, 5, 1000, 2**50) == 1
        assert db.info("persistence")["rdb_changes_since_last_save"] > before
