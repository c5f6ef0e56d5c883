import re
import sys

from redislock.cache import Cache

from ..support.deployments import wait_for

TASKS = 420


def test_soft_time_limits_in_a_prefork_pool(host, db):
    def trouble():
        return re.findall(r".*(?:WorkerLostError|raised unexpected|exited with|Traceback).*", host.log)

    lease = host.locks.lock("busy").acquire()
    quick = ("--without-mingle", "--without-gossip", "--without-heartbeat")
    host.start("celery", "-A", "limited_tasks", "worker", "--pool", "prefork", "--concurrency", "4", *quick)
    producer = f"from limited_tasks import work\nfor number in range({TASKS}): work.delay(number)"
    assert host.start(sys.executable, "-c", producer).wait(60) == 0
    wait_for(lambda: trouble() or db.llen("interrupted") == TASKS, 80)
    assert trouble() == []

    # The pool is still alive, so whatever it has not let go of is still being renewed.
    wait_for(lambda: [(info.name, len(info.waiters)) for info in host.locks.list()] == [("busy", 0)], 6)
    cache = Cache(host.locks)
    for name in db.lrange("interrupted", 0, -1):
        assert cache.write(name.decode(), lambda: "free", timeout=5) == "free"
    lease.release()
