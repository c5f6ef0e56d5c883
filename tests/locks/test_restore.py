"""What the state machine does not show of restore.lua."""

import pytest

from redislock.locks import scripts

from ..model.store import KEYS, LOCK, SHARERS


@pytest.mark.parametrize("value", [b"another library's", b"redislock/2 x 1 a-1 1 host "])
def test_a_key_that_is_not_ours_is_left_alone(db, value):
    db.set(LOCK, value)
    assert db.eval(scripts.RESTORE.source, 6, *KEYS, "a-1 1 host ", "x", 5, 1000, 2**50, 2**49) == 0
    assert db.get(LOCK) == value


@pytest.mark.parametrize("mode", ["x", "r"])
def test_a_second_copy_writes_too_so_that_wait_counts_it(db, mode):
    for owner in ["a-1 1 host "] * 2 + ["a-2 1 host "] * 2 * (mode == "r"):
        before = db.info("persistence")["rdb_changes_since_last_save"]
        assert db.eval(scripts.RESTORE.source, 6, *KEYS, owner, mode, 5, 1000, 2**50, 2**49) == 1
        assert db.info("persistence")["rdb_changes_since_last_save"] > before


def test_a_writer_displaces_all_readers_or_none(db):
    def restore(owner, mode, fence):
        return db.eval(
            scripts.RESTORE.source, 6, *KEYS, f"{owner} 1 host ", mode, fence, 60_000, 2**50, 2**49
        )

    assert restore("a-1", "r", 1) == restore("a-3", "r", 3) == 1
    assert restore("a-2", "x", 2) == 0 and db.zcard(SHARERS) == 4
    assert restore("a-4", "x", 4) == 1 and not db.exists(SHARERS)
    assert db.get(LOCK) == b"redislock/1 x 4 a-4 1 host "
