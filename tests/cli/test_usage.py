"""Arguments, the choice of server, and what a mistake looks like."""

import subprocess
import sys

import click
import pytest

from redislock.cli.options import duration
from redislock.testing import Server

from .support import COMMAND

SECRET_URL = "redis://user:hunter2@127.0.0.1:{}"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 30),
        ("1.5s", 1.5),
        ("500ms", 0.5),
        ("5m", 300),
        ("2h", 7200),
        (".5", 0.5),
        ("5min", 300),
        ("1h30m", 5400),
        ("2 hours", 7200),
        ("1d", 86400),
        ("1 Hour, 5 mins", 3900),
    ],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1e3", "1h30", "5m1h", "1m1m", "1 month", "s", "9" * 400]
)
def test_not_durations(text):
    with pytest.raises(click.BadParameter, match="not a duration"):
        duration(text)


def test_help_loads_neither_redis_nor_rich():
    program = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    packages = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "force-release" in done.stdout
    assert "click" in packages
    assert not packages & {"redis", "rich", "asyncio"}


@pytest.mark.parametrize(
    ("arguments", "explanation"),
    [
        ("lsit", "Did you mean 'list'?"),
        ("unlock job", "Did you mean 'force-release'?"),
        ("--json status", "Did you mean 'list'?"),
        ("xyzzy", "See redislock --help"),
        ("--url {url}", "command is missing"),
        ("--urll {url} list", "--urll"),
        ("history --since soon", "not a duration"),
        ("inspect a~rl{b", "must not contain"),
        ("list --url {url} --url {url}", "add --quorum"),
        ("list --quorum --url {url}", "three or more"),
        ("force-release --yes", "NAME or --pattern"),
        ("force-release job --yes --token=", "is empty"),
        ("run job grep -n x", "two dashes"),
        ("run job git log -n -- file", "unexpected extra argument"),
        ("run -n -w 1 job -- true", "not both"),
        ("run -s --limit 2 job -- true", "not both"),
        ("run --ttl soon job -- true", "not a duration"),
        ("run --ttl 0 job -- true", "ttl must be"),
        ("{url}", "No such command"),
        ("inspect job {url}", "unexpected extra argument"),
        ("watch --interval={url}", "not a duration"),
        ("list --url {url}/x", "database number"),
    ],
)
def test_a_mistake_gets_one_line_and_no_password(cli, server, arguments, explanation):
    done = cli(*(word.replace("{url}", SECRET_URL.format(server.port)) for word in arguments.split()))
    assert explanation in done.complaint(2)
    assert "hunter2" not in done.err


def test_the_server_is_the_option_then_each_variable_and_never_a_default(cli, client, server):
    client.lock("job").acquire()
    with Server() as empty:
        assert "job" in cli("list", "--url", server.url, REDISLOCK_URL=empty.url).out
        assert "job" in cli("list", REDIS_URL=empty.url).out
    assert "job" in cli("list", REDISLOCK_URL=None, REDIS_URL=server.url).out
    assert "no server" in cli("list", REDISLOCK_URL=None).complaint(2)


@pytest.mark.parametrize(
    "command", ["list", "inspect a", "force-release a -y", "watch", "history", "doctor", "run a -- id"]
)
def test_unreachable(cli, proxy, command):
    proxy.go_down()
    done = cli(*command.split(), REDISLOCK_URL=SECRET_URL.format(proxy.port))
    assert f"127.0.0.1:{proxy.port}" in done.complaint(69)
    assert "hunter2" not in done.err
    assert done.out == ""


def test_options_before_the_command(cli, client, server):
    client.lock("job").acquire()
    assert cli("--url", server.url, "--json", "list", REDISLOCK_URL=None).records[0]["name"] == "job"
    assert "prefix 'list'" in cli("--prefix", "list", "inspect", "job").err
    assert cli("-sw", "10ms", "-E9", "run", "job", "--", "true").status == 9


def test_the_prefix_is_the_option_then_the_variable(cli, db):
    db.mset({"lock:usual": "x", "app:own": "x"})
    assert cli("list", "--json", REDISLOCK_PREFIX="app:").records[0]["name"] == "own"
    assert cli("list", "--json", "--prefix", "lock:", REDISLOCK_PREFIX="app:").records[0]["name"] == "usual"
    assert "REDISLOCK_PREFIX" in cli("list", REDISLOCK_PREFIX="a{").complaint(2)


def test_wrong_password(cli, server):
    assert "hunter2" not in cli("list", "--url", SECRET_URL.format(server.port)).complaint(69)


def test_completion_in_bash(shell):
    shell.type('eval "$(redislock completion bash)"')
    shell.type("COMP_WORDS=(redislock run --mi); COMP_CWORD=2; _redislock_completion redislock")
    shell.type('echo "offers:${COMPREPLY[*]}:"')
    assert shell.expect(r"offers:([^$]*?):")[1] == "--min-hold"
