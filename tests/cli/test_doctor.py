import os
import re
import signal
from pathlib import Path

import pytest

from ..support.deployments import Replicated, connect, leftovers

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
