"""`run` starts its command as flock would, so that a crontab line can swap one for the other."""

import os
import sys

import pytest

from ..support.deployments import leftovers
from .support import Process, await_end


@pytest.fixture
def script(tmp_path):
    def write(text, path="bin/job", mode=0o755):
        file = tmp_path / path
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{text}\n")
        file.chmod(mode)
        return file

    return write


def test_a_script_with_no_interpreter_line_is_run_by_sh(cli, script, db):
    job = script('printf "%s|" "$0" "$@" "$REDISLOCK_NAME"; exit 7')
    done = cli("run", "nightly", "--", job, "two words", "$HOME")
    assert (done.status, done.out, done.err) == (7, f"{job}|two words|$HOME|nightly|", "")
    assert leftovers(db) == []


def test_such_a_script_comes_before_a_later_program_on_the_path(cli, script):
    folders = [
        script("echo not executable", "a/job", mode=0o644).parent,
        script("echo first", "b/job").parent,
        script("#!/bin/sh\necho second", "c/job").parent,
    ]
    done = cli("run", "nightly", "--", "job", PATH=os.pathsep.join(map(str, folders)))
    assert (done.status, done.out) == (0, "first\n")


def test_such_a_script_must_be_executable(cli, script):
    assert "Permission denied" in cli("run", "nightly", "--", script("echo ran", mode=0o644)).complaint(126)


def test_such_a_script_does_not_outlive_the_wrapper(start, script):
    process = start("run", "nightly", "--", script("sleep 60 & echo $$ $!; wait"))
    pids = process.line().split()
    assert len(pids) == 2
    process.kill()
    await_end(*pids)


def test_such_a_script_can_read_the_terminal(shell, script):
    shell.type(f"redislock run nightly -- {script('echo name?; read name; echo hello $name')}")
    shell.expect(r"name\?")
    shell.type("world")
    shell.expect("hello world")
    assert shell.status() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the original environment")
@pytest.mark.parametrize(
    "locale",
    [{}, {"LANG": "C"}, {"LANG": "xx_XX.UTF-8"}, {"LC_CTYPE": "POSIX"}, {"LC_CTYPE": "C.UTF-8"}],
    ids=str,
)
def test_the_command_gains_only_the_two_documented_variables(server, locale):
    cron = {"PATH": "/usr/bin:/bin", "REDISLOCK_URL": server.url, **locale}
    with Process(["run", "nightly", "--", "env"], cron) as process:
        seen = dict(line.split("=", 1) for line in process.finish().out.splitlines())
    assert seen.pop("REDISLOCK_FENCE")
    assert seen == {**cron, "REDISLOCK_NAME": "nightly"}
