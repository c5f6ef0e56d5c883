"""list, inspect and watch."""

import json
import os
import re
import signal
import socket

import redislock

from ..support.deployments import wait_for
from .support import HOSTILE, SPELLED_OUT

US = f"{socket.gethostname()}:{os.getpid()}"


def test_list(cli, client, enqueue):
    for name in ("job:b", "other", "job:a"):
        client.lock(name, label="nightly").acquire()
    enqueue("job:b")
    heading, *rows = (line.split() for line in cli("list", "job:*").out.splitlines())
    assert heading == ["NAME", "HOLDER", "AGE", "LEFT", "QUEUE", "LABEL,", "WHERE"]
    assert [row[:2] + row[4:6] for row in rows] == [
        ["job:a", US, "0", "nightly"],
        ["job:b", US, "1", "nightly"],
    ]


def test_list_as_json_under_a_prefix(cli, client, server):
    client.lock("elsewhere").acquire()
    with redislock.Client(server.url, prefix="app:") as app:
        lease = app.lock("job").acquire()
        (record,) = cli("list", "--json", "--prefix", "app:").records
        assert (record["name"], record["waiters"]) == ("job", [])
        assert [(each["token"], each["fence"]) for each in record["holders"]] == [(lease.token, lease.fence)]


def test_a_long_list_is_complete_and_quiet_under_head(start, cli, db):
    db.mset({f"lock:{number:0100}": "theirs" for number in range(3000)})
    assert len(set(cli("list").out.splitlines())) == 3001
    process = start("list")
    assert process.line().startswith("NAME")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")


def test_inspect(cli, client, enqueue):
    lease = client.lock("job", label="nightly").acquire()
    enqueue("job", label="first")
    enqueue("job", label="second", shared=True)
    shown = cli("inspect", "job").out
    for fact in ("job is held", US, "nightly", str(lease.fence), lease.token.partition("=")[0]):
        assert fact in shown
    assert re.search(r"1\. .*first\n.*\n +2\. .*\(shared\).*second", shown)


def test_inspect_a_free_lock(cli):
    done = cli("inspect", "job")
    assert (done.status, done.out) == (0, "job is free\n")
    assert cli("inspect", "job", "--json").records == [{"name": "job", "holders": [], "waiters": []}]


def test_a_newer_format_is_listed_but_neither_taken_nor_freed(cli, db):
    db.set("lock:job", "redislock/2 whatever")
    assert [record["name"] for record in cli("list", "--json").records] == ["job"]
    assert "upgrade" in cli("run", "job", "--", "true").complaint(65)
    assert "upgrade" in cli("force-release", "job", "--yes").complaint(65)


def test_stored_text_has_no_effect(cli, client, db, enqueue):
    client.lock(HOSTILE, label=HOSTILE).acquire()
    enqueue(HOSTILE, label=HOSTILE)
    db.set("lock:foreign", HOSTILE)
    db.set("lock:host", "redislock/1 x 1 token 1 host\x1b[2J ")
    listing = cli("list").out
    assert (listing.count(SPELLED_OUT), listing.count("\n")) == (2, 4)
    assert r"host\x1b[2J:1" in listing
    assert cli("inspect", HOSTILE).out.count(SPELLED_OUT) == 3
    assert SPELLED_OUT in cli("inspect", "foreign").out
    done = cli("inspect", HOSTILE, "--json")
    assert done.out.rstrip("\n").isprintable()
    assert done.records[0]["name"] == HOSTILE


def test_watch_follows_changes_and_outlasts_an_outage(start, client, enqueue, proxy):
    for name in ("old", "new", "wanted"):
        client.lock(name).acquire()
    process = start("watch", "--json", "--interval", "20ms", "--url", proxy.url)

    def names():
        locks = json.loads(process.line())["locks"]
        return locks and [lock["name"] for lock in locks]

    assert names() == ["old", "new", "wanted"]
    enqueue("wanted")
    wait_for(lambda: names() == ["wanted", "old", "new"])
    proxy.go_down()
    wait_for(lambda: names() is None)
    proxy.resume()
    wait_for(names)
    process.send_signal(signal.SIGTERM)
    assert (process.finish().status, process.err) == (143, "")


def test_watch_into_a_pipe(cli, client):
    client.lock("job").acquire()
    done = cli("watch", "--count", 2, "--interval", 0)
    assert (done.status, done.out.count("1 lock, 0 waiting"), done.out.count(US)) == (0, 2, 2)
    assert "\x1b" not in done.out


def test_watch_fits_the_terminal(shell, client, enqueue):
    for name in (*(f"{number}:{'long' * 30}" for number in range(50)), "[red]x\x1b[5m"):
        client.lock(name, label="label " * 20).acquire()
    enqueue("[red]x\x1b[5m")
    shell.type("redislock watch")
    frame = shell.expect(r"\d\d:\d\d:\d\d  51 locks, 1 waiting.*?30 more")[0]
    lines = re.sub(r"\x1b\[[\d;]*m", "", frame).splitlines()
    assert (len(lines), max(map(len, lines))) == (24, 80)
    assert lines[1].split() == ["NAME", "HOLDER", "AGE", "LEFT", "QUEUE", "LABEL,", "WHERE"]
    assert lines[2].startswith(r"[red]x\x1b[5m")
    shell.press("\x03")
    shell.expect(r"\x1b\[\?25h")  # the cursor is back
    assert shell.status() == 0
