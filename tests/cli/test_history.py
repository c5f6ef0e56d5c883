"""`redislock history`."""

import getpass
import os

from rich.cells import cell_len

from ..support.deployments import wait_for
from ..transport.test_servers import documented_acl, user_url
from .support import HOSTILE, SPELLED_OUT


def test_a_force_release_is_on_record_when_the_command_ends(cli, client, db):
    client.lock("job", label="nightly").acquire()
    forcing = cli("force-release", "job", "--yes")
    assert (forcing.err, len(db.keys("*history:force-release"))) == ("", 1)
    (record,) = [each for each in cli("history", "--json").records if each["kind"] == "force-release"]
    assert (record["actor"]["pid"], record["holder"]["pid"]) == (forcing.pid, os.getpid())
    shown = cli("history", "j*", "--since", "5min").out
    for fact in ("force-release  job", getpass.getuser(), f":{forcing.pid}", "(nightly)", "test_history.py:"):
        assert fact in shown


def test_it_fits_and_stored_text_has_no_effect(cli, client):
    for name in (HOSTILE, "長" * 200):
        client.lock(name, label=name).acquire()
        client.force_release(name)
    wait_for(lambda: len(client.history()) == 4)
    shown = cli("history").out
    assert max(map(cell_len, shown.splitlines())) <= 80
    assert (shown.count(SPELLED_OUT), shown.count("長")) == (4, 800)


def test_an_empty_result_is_explained(cli, client):
    client.lock("job:1").acquire()
    client.force_release("job:1")
    client.history()
    done = cli("history", "job")
    assert (done.status, done.out) == (0, "") and "searched" in done.err and "history 'job*'" in done.err
    assert "leave out --since" in cli("history", "--since", "1ms").err


def test_history_that_is_off_is_not_shown_as_empty(cli, server, db):
    url = user_url(server, *documented_acl(), "-zadd")
    db.set("lock:job", "redislock/1 x 1 token 7 web-1 ")
    done = cli("force-release", "job", "--yes", "--url", url)
    assert done.status == 0 and "history is off" in done.err
    assert "off for this user" in cli("history", "--url", url).complaint(69)


def test_doctor_leaves_no_event(cli, client):
    cli("doctor")
    assert client.history() == []
