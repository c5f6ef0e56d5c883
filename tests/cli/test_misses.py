"""What a command says when it finds nothing."""

import pytest

import redislock
from redislock.cli import misses, nearby

from ..support.deployments import wait_for
from ..support.world import is_listening
from ..transport.test_servers import documented_acl, user_url
from .support import HOSTILE, SPELLED_OUT


@pytest.fixture
def explained(client, capsys):
    def explained(command, text):
        misses.explain(client, text, is_pattern=command == "list")
        return capsys.readouterr().err

    return explained


def test_near_misses(client, server, db, explained):
    db.mset({"invoice:43": "data", "cart:1": "data"})
    with redislock.Client(server.url, prefix="my:app:") as app:
        for owner, name in [(client, "invoice:42"), (client, "Été"), (client, "a[1]"), (app, "report:1")]:
            owner.lock(name).acquire()
        wait_for(lambda: is_listening(app))
        for command, text, meant in [
            ("inspect", "lock:invoice:42", "inspect invoice:42"),
            ("inspect", "invoice:42 ", "inspect invoice:42"),
            ("inspect", "invoice:*", "list 'invoice:*'"),
            ("inspect", "Invoice:42", "inspect invoice:42"),
            ("inspect", "été", "inspect 'Été'"),
            ("inspect", "report:1", "inspect --prefix my:app: report:1"),
            ("inspect", "my:app:report:1", "inspect --prefix my:app: report:1"),
            ("list", "invoice", "list 'invoice*'"),
            ("list", "42", "list '*42*'"),
            ("list", "lock:invoice:*", "list 'invoice:*'"),
            ("list", "INVOICE*", "inspect invoice:42"),
            ("list", "a[1]", "inspect 'a[1]'"),
            ("list", "report:*", "list --prefix my:app: 'report:*'"),
        ]:
            assert explained(command, text).endswith(f"did you mean: {meant}\n"), text
        for text in ("invoice:43", "cart:1", "unknown"):
            assert explained("inspect", text).count("\n") == 1


def test_stdout_and_the_status_stay_and_no_password_shows(cli, client, server):
    client.lock("invoice:42").acquire()
    url = user_url(server, *documented_acl())
    for arguments, status, out in [
        (("inspect", "lock:invoice:42"), 0, "lock:invoice:42 is free\n"),
        (("list", "invoice", "--json"), 0, ""),
        (("force-release", "invoice:*", "--yes"), 1, ""),
    ]:
        done = cli(*arguments, "--url", url)
        assert (done.status, done.out) == (status, out)
        assert f"searched 127.0.0.1:{server.port}, database 0, prefix 'lock:'" in done.err
        assert "did you mean" in done.err and "hunter2" not in done.err
    assert "did you mean" in cli("watch", "invoice", "--count", 1).err
    assert cli("inspect", "invoice:42").err == ""
    assert "there are keys in database 0" in cli("list", "--url", f"{server.url}/3").err


def test_a_suggested_name_has_no_effect(client, explained):
    client.lock(HOSTILE).acquire()
    assert SPELLED_OUT in explained("inspect", "A\x1b")


def test_the_search_is_bounded_and_says_so(client, db, explained, monkeypatch):
    monkeypatch.setattr(nearby, "MOST_PAGES", 2)
    db.mset({f"data:{number}": 1 for number in range(5000)})
    client.lock("job").acquire()
    assert "only some of the keys" in explained("inspect", "other")
    assert db.info("commandstats")["cmdstat_scan"]["calls"] == 2
    assert "inspect job" in explained("inspect", "lock:job")
