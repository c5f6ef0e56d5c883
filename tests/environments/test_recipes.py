"""docs/recipes.md through kills and outages. The locks have a server of their own, which the tests stop."""

import json
import os
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from redislock.testing import Server

from ..recipes.conftest import Project
from ..recipes.test_celery import call, worker
from ..recipes.test_django import gunicorn
from ..support.deployments import connect, wait_for

TTL = 2


@pytest.fixture
def project(tmp_path, server, db):
    with Server("--appendonly", "no") as lock_server, Project(tmp_path, server, db, lock_server) as project:
        yield project
        print(project.log)


class TestCelery:
    @pytest.fixture(autouse=True)
    def short_leases(self, project):
        project.edit("tasks.py", "Client()", f"Client(ttl={TTL})")

    def start_export(self, project):
        assert call(project, "assert tasks.start_export(7)") == 0

    def worker_after_the_visibility_timeout(self, project):
        short = 'broker_transport_options={"visibility_timeout": 0.01}'
        project.edit("tasks.py", 'Celery("tasks",', f'Celery("tasks", {short},')
        worker(project)

    def assert_exported_once(self, project, attempts):
        wait_for(lambda: "succeeded" in project.log)
        assert [(each["account"], each["held"]) for each in project.records("exports")] == [(7, True)]
        assert len(project.records("attempts")) == attempts
        assert project.locks.inspect("export:7") is None

    def test_a_retried_task_runs(self, project):
        project.db.rpush("failures", 1, 2)
        worker(project)
        self.start_export(project)
        self.assert_exported_once(project, attempts=3)

    def test_the_task_of_a_killed_pool_process_runs(self, project):
        project.pause()
        worker(project)
        self.start_export(project)
        project.await_pause()
        os.kill(project.holder("export:7").pid, signal.SIGKILL)
        project.resume()
        self.assert_exported_once(project, attempts=2)

    def test_the_task_of_a_killed_worker_runs_on_another(self, project):
        project.pause()
        first = worker(project)
        self.start_export(project)
        project.await_pause()
        os.killpg(first.pid, signal.SIGKILL)
        project.resume()
        self.worker_after_the_visibility_timeout(project)
        self.assert_exported_once(project, attempts=2)

    def test_tasks_outlast_an_outage_that_loses_the_ticket(self, project):
        assert call(project, "assert tasks.start_export(7); tasks.sell.delay(1)") == 0
        project.lock_server.kill()
        worker(project)
        wait_for(lambda: project.log.count("Retry in 1s: LockUnavailable") >= 2, 60)
        assert not project.records("attempts")
        project.lock_server.start()
        wait_for(lambda: project.log.count("succeeded") == 2)
        self.assert_exported_once(project, attempts=1)
        assert project.db.get("sold:1") == b"1"

    def test_a_second_export_is_queued_once_the_ticket_is_gone_and_both_run(self, project):
        self.start_export(project)
        assert project.locks.force_release("export:7")
        self.start_export(project)
        project.pause()
        worker(project)
        wait_for(lambda: "Retry in 1s: LockTimeout" in project.log)
        assert len(project.records("attempts")) == 1
        project.resume()
        wait_for(lambda: project.log.count("succeeded") == 2)
        assert [export["held"] for export in project.records("exports")] == [True, True]

    def test_a_task_that_ends_with_its_lease_lost_is_not_repeated(self, project):
        project.pause()
        worker(project)
        self.start_export(project)
        project.await_pause()
        project.lock_server.kill()
        wait_for(lambda: "was lost" in project.log)
        project.resume()
        wait_for(lambda: "Retry in 1s: LockLost" in project.log)
        project.lock_server.start()
        wait_for(lambda: "succeeded" in project.log)
        assert [export["held"] for export in project.records("exports")] == [False]

    def test_a_task_whose_retry_the_broker_refuses_runs(self, project):
        broker = project.enter_context(Server("--appendonly", "no"))
        project.environment["BROKER_URL"] = broker.url
        project.db.rpush("failures", 1)
        project.pause()
        first = worker(project)
        self.start_export(project)
        project.await_pause()
        with connect(broker) as admin:
            admin.config_set("maxmemory", 1)
            project.resume()
            # Celery either drops the message, or stops because it cannot put it back.
            wait_for(lambda: not admin.exists("unacked") or first.poll() is not None)
            admin.config_set("maxmemory", 0)
        self.worker_after_the_visibility_timeout(project)
        self.assert_exported_once(project, attempts=2)


class TestAPScheduler:
    """The page's minute is two seconds here. One host's scheduler is late for every run."""

    PERIOD = 2

    @pytest.fixture
    def hosts(self, project):
        project.edit("scheduler.py", 'minute="*"', f'second="*/{self.PERIOD}"')
        project.edit("scheduler.py", "min_hold=30", f"min_hold=1.2, ttl={TTL}")
        project.edit("scheduler.py", "scheduler.start()", 'shop.record("hosts")\nscheduler.start()')
        page = (project.directory / "scheduler.py").read_text()
        delay = "@lambda job: lambda: (__import__('time').sleep(0.3), job())\n@lock("
        (project.directory / "late.py").write_text(page.replace("@lock(", delay))
        command = project.command("python")
        hosts = [project.start(command), project.start(command), project.start(["python", "late.py"])]
        wait_for(lambda: len(project.records("hosts")) == 3)
        return {host.pid: host for host in hosts}

    def await_runs(self, project, count):
        """Waits for that many more runs. Returns them, having seen that no period so far had two."""
        before = len(project.records("reports"))
        wait_for(lambda: len(project.records("reports")) >= before + count)
        reports = project.records("reports")
        periods = [report["at"] // self.PERIOD for report in reports]
        assert len(set(periods)) == len(periods)
        return reports[before:]

    def test_each_run_happens_once_as_hosts_are_killed_in_their_jobs(self, project, hosts):
        self.await_runs(project, 2)
        for _ in range(2):
            project.pause()
            project.await_pause()
            hosts.pop(project.holder("report").pid).kill()
            project.resume()
            assert self.await_runs(project, 1)[0]["pid"] in hosts
        assert "Traceback" not in project.log

    def test_no_host_runs_in_an_outage_and_they_go_on_after_it(self, project, hosts):
        self.await_runs(project, 1)
        wait_for(lambda: not project.locks.inspect("report"))
        project.lock_server.kill()
        stopped = time.time()
        wait_for(lambda: project.log.count("errors.LockUnavailable") >= 3)
        assert [report for report in project.records("reports") if report["at"] > stopped] == []
        project.lock_server.start()
        self.await_runs(project, 2)
        assert [host.poll() for host in hosts.values()] == [None] * 3


class TestWebhook:
    EVENT, LOCK, HANDLED = json.dumps({"id": "evt_1"}), "webhook:evt_1", (200, {"handled": True})

    @pytest.fixture(autouse=True)
    def short_leases(self, project):
        project.edit("wsgi.py", "ttl=10", f"ttl={TTL}")

    def orders(self, project):
        with closing(sqlite3.connect(project.directory / "shop.db")) as database:
            return [event for (event,) in database.execute("SELECT event FROM shop_order")]

    def shipments(self, project):
        return [shipment["event"] for shipment in project.records("shipments")]

    def test_copies_on_two_hosts_are_handled_once(self, project):
        sites = [gunicorn(project), gunicorn(project)]
        project.pause()
        copies = [site.send("/paid", self.EVENT) for _ in range(4) for site in sites]
        project.queued(self.LOCK, 3)
        project.resume()
        assert list(map(sites[0].answer, copies)) == [self.HANDLED] * 8
        assert sites[0].post("/paid", json.dumps({"id": "evt_2"})) == self.HANDLED
        assert self.orders(project) == self.shipments(project) == ["evt_1", "evt_2"]

    def test_a_copy_does_the_work_of_a_handler_that_failed_or_was_killed(self, project):
        site = gunicorn(project)
        project.db.rpush("failures", 1)
        assert site.post("/paid", self.EVENT)[0] == 500
        project.pause()
        first = site.send("/paid", self.EVENT)
        project.await_pause()
        copy = site.send("/paid", self.EVENT)
        project.queued(self.LOCK, 1)
        os.kill(project.holder(self.LOCK).pid, signal.SIGKILL)
        with pytest.raises(ConnectionError):
            site.answer(first)
        project.resume()
        assert site.answer(copy) == self.HANDLED
        assert (self.orders(project), self.shipments(project)) == (["evt_1"], ["evt_1"] * 3)

    def test_busy_and_an_outage_are_503_and_two_handlers_make_one_order(self, project):
        project.environment["LOCK_WAIT"] = "0.5"
        site = gunicorn(project)
        project.pause()
        first = site.send("/paid", self.EVENT)
        project.await_pause()
        assert site.post("/paid", self.EVENT)[0] == 503
        project.lock_server.kill()
        assert site.post("/paid", self.EVENT)[0] == 503
        wait_for(lambda: "was lost" in project.log)
        assert (self.orders(project), self.shipments(project)) == ([], ["evt_1"])

        project.lock_server.start()
        second = site.send("/paid", self.EVENT)
        wait_for(lambda: len(self.shipments(project)) == 2)
        project.resume()
        assert (site.answer(first)[0], site.answer(second)[0]) in [(500, 200), (503, 500)]
        assert site.post("/paid", self.EVENT) == self.HANDLED
        assert (self.orders(project), self.shipments(project)) == (["evt_1"], ["evt_1"] * 2)
