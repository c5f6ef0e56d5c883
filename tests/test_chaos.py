"""Short chaos runs, and proof that their checker can fail."""

from dataclasses import replace

import pytest

from redislock import Deadlock

from .chaos import checker
from .chaos.cached import LOCAL
from .chaos.history import BROKEN, CACHE_READ, CACHE_WRITE, ENDED, LAPSED, Entry, History, Writer
from .chaos.run import Plan, run
from .chaos.workload import KEPT, reporting_deadlock

THINK = 0.005  # leaves the processor to the other tests


@pytest.mark.parametrize(
    ("scenario", "faults"),
    [
        (
            "lone",
            "kill_holder stop_holder force_release drop_replies delay_call flush_scripts restart_empty",
        ),
        ("sentinel", "failover_by_crash failover_by_command"),
        ("cluster", "failover_by_crash migrate_slot"),
        ("quorum", "restart_minority stop_holder"),
        pytest.param(
            "replicated", "raise_in_handlers fork_with_hooks fork_without_hooks take_over", id="processes"
        ),
        pytest.param("lone", "slow_link reach_maxclients", id="network"),
    ],
    ids=lambda value: "short" if " " in value else value,
)
def test_a_run_is_clean(scenario, faults):
    outcome = run(Plan(scenario, only=faults.split(), think=THINK), say=print)
    assert not outcome.verdict.violations, f"the history is in {outcome.kept}"
    assert set(outcome.faults) == set(faults.split())


def test_it_catches_redis_pys_lock(tmp_path):
    plan = Plan("lone", only=["stop_holder"], library="redis-py", think=THINK, faults=2, keep_in=tmp_path)
    assert "two holders" in run(plan).verdict.violations


def test_it_catches_a_failover_without_replica_acknowledgement(tmp_path):
    plan = Plan("sentinel", only=["failover_by_command"], replicas=0, think=THINK, keep_in=tmp_path)
    assert "two holders" in run(plan).verdict.violations


def entry(start, until, fence, style="exclusive", state=ENDED, asked=None):
    return Entry(
        f"actor{fence}", "a", style, start if asked is None else asked, start, state, until, fence, until
    )


def judge(leases=(), cache_uses=(), **excuses):
    verdict = checker.Verdict()
    checker.check_history(verdict, leases, cache_uses, checker.Excuses(**excuses))
    return set(verdict.violations), verdict.excused.total()


OVERLAP = [entry(1, 5, 10), entry(3, 4, 20)]


@pytest.mark.parametrize(
    ("leases", "violation"),
    [
        (OVERLAP, "two holders"),
        ([entry(1, 5, 10, "reader"), entry(3, 4, 20, "writer")], "writer beside reader"),
        ([entry(n, 5, n, "semaphore") for n in (1, 2, 3)], "over the limit"),
        ([entry(1, 2, 20), entry(3, 4, 10, asked=0)], "fence did not rise"),
        ([entry(1, 5, 20, "reader"), entry(3, 4, 10, "reader")], "fence did not rise"),
        ([entry(1, 2, 10), entry(3, 4, 10)], "fence given twice"),
        ([entry(1, 2, 10, state=BROKEN)], "lease lost early"),
        ([replace(entry(1, 2, 10, state=LAPSED), name=f"{KEPT}a")], "lease not kept"),
    ],
)
def test_each_check_of_the_history_can_fail(leases, violation):
    assert judge(leases) == ({violation}, 0)


def test_only_the_lease_that_was_forced_out_is_excused():
    assert judge(OVERLAP, forced={("a", 10): 2}) == (set(), 1)
    beside_the_point = [
        {"evicted": {"a": [(2, 2.5)]}},
        {"partitions": [(0, 9)]},
        {"forced": {("a", 10): 3.5}},
        {"forced": {("a", 20): 2}},
        {"forced": {("b", 10): 2}},
    ]
    for excuses in beside_the_point:
        assert judge(OVERLAP, **excuses) == ({"two holders"}, 0)


@pytest.mark.parametrize(
    ("key", "span", "violations"),
    [
        ("lock:a", (1.2, 1.5), set()),
        ("lock:~rl{7}sharers:a", (1.2, 1.5), set()),
        ("lock:~rl{7}queue:a", (1.2, 1.5), {"lease lost early"}),
        ("lock:b", (1.2, 1.5), {"lease lost early"}),
        ("lock:a", (0, 0.5), {"lease lost early"}),
        ("lock:a", (2.5, 3), {"lease lost early"}),
    ],
)
def test_an_early_loss_is_foreseen_only_if_its_key_was_evicted_under_it(key, span, violations):
    excuses = checker.Excuses()
    excuses.note_eviction(key, *span)
    assert judge([entry(1, 2, 10, state=BROKEN)], evicted=excuses.evicted) == (violations, 0)


def test_a_partition_allows_a_stale_read_for_three_seconds():
    writes = [entry(2, 2, 7, CACHE_WRITE), entry(4, 4, 8, CACHE_WRITE)]
    early, late = ([*writes, entry(when, when, 6, CACHE_READ)] for when in (4.9, 5.1))
    assert judge(cache_uses=early, partitions=[(1, 9)]) == (set(), 0)
    assert judge(cache_uses=late, partitions=[(1, 9)]) == ({"stale read"}, 0)
    assert judge(cache_uses=early, partitions=[(6, 9)]) == ({"stale read"}, 0)


def test_a_read_is_stale_only_if_it_began_after_the_write():
    write = entry(2, 2, 7, CACHE_WRITE)
    assert judge(cache_uses=[write, entry(4, 4, 6, CACHE_READ, asked=1)]) == (set(), 0)
    assert judge(cache_uses=[write, entry(4, 4, 6, CACHE_READ, asked=3)]) == ({"stale read"}, 0)


@pytest.mark.parametrize(
    ("actor", "when", "violations"),
    [("one-b", 3, {"stale read"}), ("other-a", 3, set()), ("other-a", 9.1, {"stale read"})],
)
def test_a_local_tier_may_lag_only_behind_another_process(actor, when, violations):
    write = replace(entry(2, 2, 7, CACHE_WRITE), actor="one-a")
    read = replace(entry(when, when, 6, CACHE_READ, state=LOCAL), actor=actor)
    assert judge(cache_uses=[write, read]) == (violations, 0)


def test_any_deadlock_is_a_violation(capsys):
    with reporting_deadlock():
        raise Deadlock("a waits for b")
    checker.check_complaint(verdict := checker.Verdict(), capsys.readouterr().err)
    assert set(verdict.violations) == {"false deadlock"}


def test_the_checks_of_guarded_writes_can_fail():
    verdict = checker.Verdict()
    checker.check_counters(verdict, {"a": (4, 5)})
    checker.check_call_log(verdict, "a", [1, 2, 2])
    assert set(verdict.violations) == {"update lost", "call landed late or twice"}


def test_a_history_survives_a_writer_killed_in_the_middle_of_a_line(tmp_path):
    path, history = tmp_path / "actor.history", History(tmp_path)
    Writer(path).write("a", "exclusive", 1, 2, ENDED, 3, 10)
    path.write_bytes(path.read_bytes() + b'["a","excl')
    history.catch_up()
    assert [lease.fence for lease in history.leases] == [10]
