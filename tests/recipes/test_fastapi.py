import pytest

from ..support.deployments import leftovers, wait_for

LOCK = "product:1"
ASYNC_ROUTES = ("/buy/1", "/buy-if-connected/1")
ROUTES = (*ASYNC_ROUTES, "/buy-in-thread/1")
on_both_loops = pytest.mark.parametrize("loop", ["asyncio", "uvloop"])


def uvicorn(project, loop, *options):
    patient = ("--timeout-worker-healthcheck", "60")  # with a worker that is slow to start on a busy machine
    return project.serve(*project.command("uvicorn"), "--fd", "{fd}", "--loop", loop, *patient, *options)


def one_worker(project, loop):
    return uvicorn(project, loop, "--workers", "1")


def test_hosts_on_both_loops_and_every_kind_of_dependency_share_one_lock(project):
    sites = [uvicorn(project, "asyncio"), uvicorn(project, "uvloop")]
    with project.locks.lock(LOCK):
        requests = [site.send(route) for _ in range(10) for route in ROUTES for site in sites]
        project.queued(LOCK, 60)
    assert sorted(map(sites[0].answer, requests)) == [(200, sold) for sold in range(1, 61)]
    sales = project.records("sales")
    assert [sale["fence"] for sale in sales] == sorted({sale["fence"] for sale in sales})
    assert {sale.get("loop") for sale in sales} == {"asyncio", "uvloop", None}
    assert leftovers(project.db) == [b"sales", b"sold:1"]

    for site in sites:
        site.process.terminate()
    assert [site.process.wait(30) for site in sites] == [0, 0]
    assert "Traceback" not in project.log


def test_more_waiters_than_fastapi_has_threads_are_all_served(project):
    site = one_worker(project, "asyncio")
    with project.locks.lock(LOCK):
        requests = [site.send("/buy-in-thread/1") for _ in range(60)]
        wait_for(lambda: len(project.waiters(LOCK)) >= 20)
        assert site.post("/buy/2") == (200, 1)  # by now it has read the requests before this one
    assert sorted(map(site.answer, requests)) == [(200, sold) for sold in range(1, 61)]


def test_a_busy_lock_is_a_503(project):
    project.environment["LOCK_WAIT"] = "0.05"
    site = one_worker(project, "asyncio")
    with project.locks.lock(LOCK):
        assert [site.post(route) for route in ROUTES] == [(503, {"error": "LockTimeout"})] * 3
        project.queued(LOCK, 0)
    assert not project.records("sales")


@on_both_loops
def test_a_lost_lease_cancels_an_async_endpoint_and_fails_a_threaded_one(project, loop):
    site = one_worker(project, loop)
    for route in ROUTES:
        project.pause()
        request = site.send(route)
        project.await_pause()
        assert project.locks.force_release(LOCK)
        if route not in ASYNC_ROUTES:
            project.resume()
        assert site.answer(request) == (503, {"error": "LockLost"})
        project.resume()
    assert len(project.records("sales")) == 1


@on_both_loops
def test_a_disconnect_ends_the_wait_only_where_the_recipe_listens_for_it(project, loop):
    site = one_worker(project, loop)
    with project.locks.lock(LOCK):
        plain = site.send("/buy/1")
        project.queued(LOCK, 1)
        (first,) = project.waiters(LOCK)
        listening = site.send("/buy-if-connected/1")
        project.queued(LOCK, 2)
        plain.close()
        listening.close()
        project.queued(LOCK, 1)
        assert project.waiters(LOCK)[0].token == first.token
    assert site.post("/buy/1") == (200, 2)  # the first sale was to the plain request, for nobody

    project.pause()
    started = site.send("/buy-if-connected/1")
    project.await_pause()
    started.close()
    following = site.send("/buy/1")
    project.queued(LOCK, 1)
    project.resume()
    assert site.answer(following) == (200, 4)
    assert leftovers(project.db) == [b"sales", b"sold:1"]
    assert "Traceback" not in project.log


def test_overlapping_requests_share_a_semaphore_object_in_a_def_dependency(project):
    site = project.serve("uvicorn", "permits:app", "--fd", "{fd}")
    project.pause()
    requests = [site.send("/render") for _ in range(6)]
    project.queued("gpus", 4)
    project.resume()
    assert list(map(site.answer, requests)) == [(200, None)] * 6
    assert leftovers(project.db) == []
