"""The chaos run's checks of jobs can fail."""

import math

import pytest

from ..chaos import jobs
from ..chaos.checker import Excuses, Verdict
from ..chaos.jobs import DONE, PUT, READ, SET, Act

PUTS = [Act(PUT, "k", "old", 1, 2), Act(PUT, "k", "new", 3, 4), Act(PUT, "k2", "raised", 1, math.inf)]
SETS = [Act(SET, "row", "old", 1, 2), Act(SET, "row", "new", 3, 4)]


@pytest.mark.parametrize(
    ("done", "dead", "data_lost", "is_lost"),
    [
        ("old", [], [], True),
        ("new", [], [], False),
        ("old", ["new"], [], False),
        ("old", [], [(5, 6)], False),
        ("old", [], [(0, 1)], True),
        ("old", [], [(50, 51)], True),
    ],
)
def test_a_job_must_be_done_dead_or_replaced(done, dead, data_lost, is_lost):
    jobs.check_jobs(
        verdict := Verdict(), [*PUTS, Act(DONE, "k", done, 5, 6)], dead, Excuses(data_lost=data_lost)
    )
    assert set(verdict.violations) == ({"job lost"} if is_lost else set())


@pytest.mark.parametrize(
    ("final", "read_at", "violations"),
    [
        (("new", "new"), 3.5, set()),
        (("old", "new"), 3.5, {"last write not saved"}),
        (("new", "old"), 3.5, {"cache and database differ"}),
        (("new", "new"), 4.5, {"read older than a set"}),
    ],
)
def test_a_row_must_end_at_its_last_write(final, read_at, violations):
    jobs.check_rows(
        verdict := Verdict(), [*SETS, Act(READ, "row", "old", read_at, 5)], {"row": final}, 9, Excuses()
    )
    assert set(verdict.violations) == violations
