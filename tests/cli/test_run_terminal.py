"""`run` under a shell with job control."""

import os

import pytest

from ..support.deployments import wait_for
from .support import HOSTILE, await_end, await_queue, state_of

CTRL_C, CTRL_Z = "\x03", "\x1a"
ECHO = "sh -c 'echo pid=$$; exec sed -u s/^/got:/'"


def started(shell):
    return int(shell.expect(r"pid=(\d+)\s")[1])


def assert_reads(shell, word):
    shell.type(word)
    shell.expect(f"got:{word}")


@pytest.mark.parametrize("pipeline", ["", "| cat"])
def test_the_command_reads_the_terminal_and_gets_ctrl_z_and_ctrl_c(shell, client, pipeline):
    shell.type(f"set -o pipefail; redislock run job -- {ECHO} {pipeline}")
    pid = started(shell)
    assert_reads(shell, "before")
    shell.press(CTRL_Z)
    shell.expect("Stopped.*ready> ")
    assert state_of(pid) == "T"
    shell.type("fg")
    wait_for(lambda: state_of(pid) != "T")
    assert_reads(shell, "after")
    shell.press(CTRL_C)
    assert shell.status() == 130
    assert not client.lock("job").locked()


def test_a_script_has_the_terminal_back_and_is_ended_by_ctrl_c(shell, tmp_path):
    script = tmp_path / "script"
    script.write_text(
        f"redislock run a -- true; read word; echo got:$word; redislock run b -- {ECHO}; exit 5"
    )
    shell.type(f"bash {script}")
    assert_reads(shell, "between")
    started(shell)
    assert_reads(shell, "inside")
    shell.press(CTRL_C)
    assert shell.status() == 130


def test_ctrl_c_during_the_wait_ends_the_script_too(shell, client):
    client.lock("job").acquire()
    shell.type("bash -c 'redislock run job -- true; exit 5'")
    shell.expect("Waiting")
    shell.press(CTRL_C)
    assert shell.status() == 130
    await_queue(client, "job", 0)


def test_a_pager_in_the_pipeline_keeps_the_terminal(shell):
    pager = "{ read pid; echo $pid; read word </dev/tty; echo got:$word; kill ${pid#pid=}; }"
    shell.type(f"redislock run job -- sh -c 'echo pid=$$; exec sleep 100' | {pager}")
    started(shell)
    assert_reads(shell, "page")
    assert shell.status() == 0


@pytest.mark.parametrize("redirection", ["", "</dev/null"])
def test_a_suspended_job_never_runs_again_once_its_lock_is_gone(shell, client, tmp_path, redirection):
    mark = tmp_path / "ran on"
    deaf = f'(trap "" TSTP; echo pid=$BASHPID; until [ -e {tmp_path}/go ]; do sleep 0.02; done; : >"{mark}")'
    shell.type(f"redislock run job --ttl 1h -- bash -c '{deaf}; true' {redirection}")
    pid = started(shell)
    shell.press(CTRL_Z)
    shell.expect("Stopped.*ready> ")
    wait_for(lambda: state_of(pid) in ("T", "D"))  # "D" if its own child was stopped before exec
    client.force_release("job")
    (tmp_path / "go").touch()
    shell.type("fg")
    assert shell.status() == 76
    assert not state_of(pid)
    assert not mark.exists()


def test_a_background_job_stops_for_the_terminal_and_goes_on_in_front(shell, client):
    shell.type(f"set -b; redislock run job -- {ECHO} &")
    pid = started(shell)
    shell.expect("Stopped")
    assert state_of(client.inspect("job").holders[0].pid) == "T"
    shell.type("fg")
    wait_for(lambda: os.tcgetpgrp(shell.master) == pid)
    assert_reads(shell, "front")


def test_a_job_that_can_never_have_the_terminal_is_hung_up(shell, client):
    lease = client.lock("job").acquire()
    shell.type(f"(redislock run job -- {ECHO} </dev/tty &)")
    shell.expect("ready> ")
    lease.release()
    await_end(started(shell))
    assert client.lock("job").acquire(30).fence > lease.fence


def test_a_wait_shows_the_holder_and_our_place(shell, client, enqueue):
    lease = client.lock("job", label=HOSTILE).acquire()
    ahead = enqueue("job")
    shell.type("redislock run job -- sh -c 'echo pid=$$'")
    line = shell.expect(r"(Waiting [^\r]*2 of 2 in the queue[^\r]*)\r")[1]
    assert line.isprintable()
    assert len(line) < 80
    assert "held by" in line
    lease.release()
    shell.expect("1 of 1 in the queue")
    ahead.result(30).release()
    shell.expect(r"\x1b\[K\rpid=\d+")
    assert shell.status() == 0
