import os
import sys

from billiard.pool import SIG_SOFT_TIMEOUT

from ..support.deployments import connect, wait_for


def worker(project):
    quick = ("--without-mingle", "--without-gossip", "--loglevel", "INFO")
    return project.start([*project.command("celery"), *quick])


def call(project, code):
    """Runs code as a producer would, and returns its exit status."""
    return project.start([sys.executable, "-c", f"import tasks\n{code}"]).wait(60)


def test_pool_processes_take_turns_and_retry_when_busy(project):
    with project.locks.lock("product:1"):
        master = worker(project)
        assert call(project, "for _ in range(20): tasks.sell.delay(1)") == 0
        pool = set()
        wait_for(lambda: pool.update(waiter.pid for waiter in project.waiters("product:1")) or len(pool) == 2)
        wait_for(lambda: "Retry in 1s: LockTimeout" in project.log)
    wait_for(lambda: project.log.count("succeeded") == 20)
    assert master.pid not in pool
    assert project.db.get("sold:1") == b"20"
    assert project.locks.inspect("product:1") is None


def test_a_soft_time_limit_releases_the_lock(project):
    project.pause()
    worker(project)
    assert call(project, "tasks.sell.delay(1)") == 0
    project.await_pause()
    os.kill(project.holder("product:1").pid, SIG_SOFT_TIMEOUT)  # as the pool does when the time is up
    wait_for(lambda: "raised unexpected: SoftTimeLimitExceeded" in project.log)
    wait_for(lambda: not project.locks.inspect("product:1"), within=15)  # expiry would take 30 s
    assert not project.records("sales")


def test_a_lock_goes_from_a_web_request_to_a_task_that_runs_once(project, server):
    site = project.serve("uvicorn", "exports:app", "--fd", "{fd}")
    assert site.post("/export/7") == (200, True)
    queued = project.holder("export:7")
    assert queued.pid == site.process.pid
    assert 300 < queued.remaining <= 600
    assert site.post("/export/7") == (200, False)

    with connect(server, db=1) as broker:  # a broker may deliver a message twice
        assert broker.lpush("celery", broker.lindex("celery", 0)) == 2
    project.pause()
    worker(project)
    project.await_pause()
    wait_for(lambda: "Retry in 1s: LockTimeout" in project.log)
    running = project.holder("export:7")
    assert running.fence > queued.fence
    assert site.post("/export/7") == (200, False)

    project.resume()
    wait_for(lambda: project.log.count("succeeded") == 2)
    assert project.records("exports") == [{"pid": running.pid, "account": "7", "held": True}]
    assert site.post("/export/7") == (200, True)


def test_the_lock_is_given_back_when_the_task_cannot_be_queued(project, server):
    with connect(server, db=1) as broker:
        broker.set("celery", "not a list")
    assert call(project, "tasks.start_export(7)") == 1
    assert "WRONGTYPE" in project.log
    assert project.locks.inspect("export:7") is None
