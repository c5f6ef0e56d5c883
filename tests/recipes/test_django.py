from ..support.deployments import wait_for

LOCK = "product:1"


def gunicorn(project):
    return project.serve(*project.command("gunicorn"), "--bind", "fd://{fd}")


def test_masters_migrate_in_turn_and_their_workers_never_oversell(project):
    with project.locks.lock(LOCK):
        with project.locks.lock("migrate"):
            sites = [gunicorn(project), gunicorn(project)]
            project.queued("migrate", 2)
            masters = {waiter.pid for waiter in project.waiters("migrate")}
        requests = [site.send("/buy/1") for _ in range(15) for site in sites]
        project.queued(LOCK, 4)
        workers = {waiter.pid for waiter in project.waiters(LOCK)}
    answers = list(map(sites[0].answer, requests))

    assert masters == {site.process.pid for site in sites}
    assert len(workers - masters) == 4
    assert [migration["lock"] for migration in project.records("migrations")] == ["migrate"]
    assert sorted(body["left"] for status, body in answers if status == 200) == list(range(20))
    assert answers.count((409, {"error": "sold out"})) == 10
    assert [commit["locked"] for commit in project.records("commits")] == [True] * 20

    for site in sites:
        site.process.terminate()
    assert [site.process.wait(60) for site in sites] == [0, 0]
    assert "Traceback" not in project.log


def test_a_forked_worker_renews_its_lease_and_a_loss_rolls_back(project):
    project.environment["LOCK_WAIT"] = "0.05"
    site = gunicorn(project)
    project.pause()
    request = site.send("/buy/1")
    project.await_pause()
    assert site.post("/buy/1") == (503, {"error": "busy"})
    wait_for(lambda: (holder := project.holder(LOCK)).held_for + holder.remaining > 11)  # the ttl is 10

    assert project.locks.force_release(LOCK)
    wait_for(lambda: "was lost" in project.log)
    project.resume()
    assert site.answer(request)[0] == 500
    assert site.post("/buy/1") == (200, {"left": 19})
