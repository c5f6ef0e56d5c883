import os
import re
import signal
from pathlib import Path

import pytest

from redislock.runtime import now

from ..support.deployments import Replicated, Sentinel, connect, leftovers, wait_for
from ..transport.upsets import evict_a_bystander, slow_to_load

DEPLOYMENT_PAGE = Path(__file__).parents[2] / "docs" / "deployment.md"


@pytest.fixture
def doctor(cli):
    def doctor(*options):
        """The status, and each check that is not ok with its level."""
        done = cli("doctor", "--json", *options)
        problems = [record for record in done.records if record["level"] != "ok"]
        assert all(problem["fix"] for problem in problems)
        assert done.err == ""
        return done.status, {each["check"]: each["level"] for each in problems if each["check"] != "latency"}

    return doctor


def restricted(server, *rules):
    """The URL of a user with the documented rights, which leave out CONFIG, and then `rules`."""
    line = re.search(r"ACL SETUSER redislock on >PASSWORD (.*?)```", DEPLOYMENT_PAGE.read_text(), re.DOTALL)
    rights = [word for word in line[1].split() if word != "\\"]
    connect(server).execute_command("ACL", "SETUSER", "app", "on", ">pw", "resetchannels", *rights, *rules)
    return server.url.replace("//", "//app:pw@")


def test_a_plain_server_has_only_a_warning(cli, db):
    done = cli("doctor")
    assert done.status == 0
    assert re.search(r"warning +persistence .*\n +Fix: set appendonly yes", done.out)
    assert done.out.splitlines()[-1].startswith("0 risks")
    assert max(map(len, done.out.splitlines())) <= 80
    assert leftovers(db) == []


def test_a_durable_server_has_none(doctor, db):
    db.config_set("appendonly", "yes")
    db.config_set("appendfsync", "always")
    assert doctor() == (0, {})


def test_eviction_is_a_risk_only_with_a_limit_and_is_seen_without_config(doctor, server, db):
    url = restricted(server)
    db.config_set("maxmemory-policy", "volatile-lru")
    assert doctor("--url", url) == (0, {"persistence": "warning"})
    db.config_set("maxmemory", "100mb")
    assert doctor("--url", url) == (1, {"eviction": "risk", "persistence": "warning"})


@pytest.mark.parametrize(
    ("rule", "status", "check", "level"),
    [
        ("-time", 1, "locking", "risk"),
        ("-hset", 1, "locking", "risk"),
        ("-del", 1, "locking", "risk"),
        ("resetchannels", 0, "pushes", "warning"),
        ("-scan", 0, "listing", "warning"),
        ("-info", 0, "settings", "warning"),
    ],
)
def test_missing_rights(doctor, server, rule, status, check, level):
    actual, problems = doctor("--url", restricted(server, rule))
    problems.pop("persistence", None)
    assert (actual, problems) == (status, {check: level})


def test_a_subscription_that_begins_late_is_waited_for(doctor, monkeypatch):
    def start(self):
        self._site.runtime.call_at(now() + 0.2, self._connect)
        self.dormant = False

    monkeypatch.setattr("redislock.transport.subscriber.Subscriber.start", start)
    assert doctor() == (0, {"persistence": "warning"})


def test_latency_is_judged_against_the_ttl(cli, proxy):
    proxy.delay = 0.02
    done = cli("doctor", "--json", "--url", proxy.url, "--ttl", "50ms")
    assert done.status == 1
    assert [record["check"] for record in done.records if record["level"] == "risk"] == ["latency"]


def test_replicas(doctor):
    with Replicated() as deployment:
        assert doctor("--url", deployment.url) == (0, {"persistence": "warning", "partition": "warning"})
        for url in (restricted(deployment.primary, "-wait"), deployment.replicas[0].url):
            status, problems = doctor("--url", url)
            assert (status, problems["replicas"]) == (1, "risk")
        os.kill(deployment.replicas[0].pid, signal.SIGSTOP)
        status, problems = doctor("--url", deployment.url)
        assert (status, problems["replicas"]) == (1, "risk")


def details(cli, check, *options):
    return " ".join(
        each["detail"] for each in cli("doctor", "--json", *options).records if each["check"] == check
    )


def test_evictions_are_counted_and_do_not_hide_the_trial(cli, db):
    db.config_set("maxmemory-policy", "volatile-ttl")
    db.config_set("maxmemory", "1gb")
    evict_a_bystander(db)
    assert "has evicted 1 key" in details(cli, "eviction")
    assert "a test lock was taken" in details(cli, "locking")


def test_a_restart_and_its_snapshot_are_reported(cli, server, db):
    assert "snapshot" not in details(cli, "restart")
    db.set("row", 1), db.save()
    (server.directory / "dump.rdb").rename(server.directory / "kept.rdb")
    server.arguments += ["--dbfilename", "kept.rdb"]
    server.kill(), server.start()
    assert "has just started" in details(cli, "restart")  # its trial then waits out the grace
    assert "from its snapshot count as absent" in details(cli, "restart")


def test_a_replica_that_is_loading_is_reported(cli):
    with Replicated(0) as deployment:
        primary = connect(deployment.primary)
        deployment.start("--replicaof", "127.0.0.1", deployment.primary.port, *slow_to_load(primary, 20))
        wait_for(lambda: primary.info()["connected_slaves"])
        primary.set("written", 1)  # until then, one that has loaded has nothing to acknowledge either
        assert "1 replica still copying or loading" in details(cli, "replicas", "--url", deployment.url)


def test_a_replica_that_is_unaccounted_for_is_reported(cli):
    with Sentinel(sentinels=1, down_after_ms=30000) as deployment:
        deployment.replicas[0].kill()
        assert "1 replica unaccounted for" in details(cli, "replicas", "--url", deployment.url)
