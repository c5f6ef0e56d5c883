"""`run` without a terminal: its options, statuses and signals."""

import os
import signal
import time

import pytest

from ..support.deployments import leftovers, wait_for
from .support import await_end, await_queue, state_of

# A command and its child that outlive TERM, and say that they got it. They say their pids first.
STUBBORN = """
stay='trap "echo term" TERM; echo $$; while :; do sleep 0.05; done'
sh -c "$stay" 2>/dev/null &
exec sh -c "$stay" 2>/dev/null
"""


@pytest.fixture
def job(start):
    return lambda script, *options: start("run", "job", *options, "--", "sh", "-c", script)


@pytest.fixture
def stubborn(job):
    def stubborn(*options):
        process = job(STUBBORN, *options)
        return process, [int(process.line()), int(process.line())]

    return stubborn


def test_the_command_has_the_lock_stdin_and_its_fence(job, client, db):
    process = job('echo "$REDISLOCK_NAME $REDISLOCK_FENCE"; cat; exit 7', "--label", "nightly")
    said = process.line()
    (holder,) = client.inspect("job").holders
    assert (said, holder.pid, holder.label) == (f"job {holder.fence}", process.pid, "nightly")
    process.finish("input\n")
    assert (process.status, process.out, process.err) == (7, "input\n", "")
    assert leftovers(db) == []


def test_there_is_no_shell(cli):
    assert cli("run", "job", "--", "printf", "%s|", "$HOME; *", "-n", "--", "-h").out == "$HOME; *|-n|--|-h|"


def test_a_command_that_cannot_start(cli, tmp_path, db):
    assert "No such file" in cli("run", "job", "--", tmp_path / "missing").complaint(127)
    assert "Permission denied" in cli("run", "job", "--", tmp_path).complaint(126)
    assert leftovers(db) == []


def test_busy(job, client):
    client.lock("job", label="nightly").acquire()
    for options, status in ((["-n"], 75), (["-w", "50ms", "-E", 9], 9)):
        done = job("echo ran", *options).finish()
        assert "nightly" in done.complaint(status)
        assert done.out == ""
    done = job("echo ran", "-n", "-E", 0).finish()
    assert (done.status, done.out, done.err) == (0, "", "")


def test_it_waits_its_turn_and_leaves_the_queue_on_a_signal(job, client):
    lease = client.lock("job").acquire()
    quitter, patient = job("echo ran"), job("echo ran")
    await_queue(client, "job", 2)
    quitter.terminate()
    assert (quitter.finish().status, quitter.out, quitter.err) == (143, "", "")
    await_queue(client, "job", 1)
    lease.release()
    assert (patient.finish().status, patient.out) == (0, "ran\n")


def test_shared_and_limit(job, client):
    with client.lock("job", shared=True):
        assert job("true", "-n", "-s").finish().status == 0
    client.semaphore("job", 2).acquire()
    assert job("true", "-n", "--limit", 2).finish().status == 0
    assert "same limit" in job("true", "-n", "--limit", 3).finish().complaint(65)
    client.semaphore("job", 2).acquire()
    assert job("true", "-n", "--limit", 2).finish().status == 75


def test_min_hold_outlasts_the_command(job):
    assert job("true", "--min-hold", "5m").finish().status == 0
    assert "min_hold" in job("true", "-n").finish().complaint(75)


def test_the_lock_is_renewed(job, client):
    process = job("echo; cat", "--ttl", 2)
    process.line()
    wait_for(lambda: client.inspect("job").holders[0].held_for > 2.2)
    assert process.finish().status == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_are_forwarded(job, db, number):
    process = job("echo; exec sleep 100")
    process.line()
    process.send_signal(number)
    assert (process.finish().status, process.err) == (128 + number, "")
    assert leftovers(db) == []


def test_the_lock_is_kept_while_the_command_cleans_up(job, client):
    process = job("trap 'echo cleaning; cat; exit 3' TERM; echo; while :; do sleep 0.05; done")
    process.line()
    process.terminate()
    assert process.line() == "cleaning"
    assert client.lock("job").locked()
    assert process.finish().status == 3


def test_what_the_command_leaves_running_ends_before_the_release(job, client):
    process = job("sh -c 'trap \"\" TERM; echo $$; exec sleep 100' & read line", "--ttl", 4)
    leftover = int(process.line())
    process.stdin.close()
    client.lock("job").acquire(30)
    assert not state_of(leftover)
    assert process.wait() == 1  # that of `read`


@pytest.mark.parametrize("failure", ["hold", "go_down"])
def test_term_and_kill_come_before_anyone_else_has_the_lock(stubborn, client, proxy, failure):
    process, pids = stubborn("--ttl", 3, "--url", proxy.url)
    getattr(proxy, failure)()
    client.lock("job").acquire(30)
    assert not any(map(state_of, pids))
    assert "could not be renewed" in process.finish().complaint(76)
    assert process.out.split() == ["term", "term"]


def test_a_short_outage_does_not_disturb_the_command(job, client, proxy):
    process = job("echo; cat", "--url", proxy.url)
    process.line()
    proxy.go_down()
    time.sleep(0.5)  # the length of the outage
    assert client.lock("job").locked()
    proxy.resume()
    assert process.finish().status == 0


def test_max_hold(stubborn, client):
    process, pids = stubborn("--max-hold", 3)
    client.lock("job").acquire(30)
    assert not any(map(state_of, pids))
    assert "--max-hold" in process.finish().complaint(76)
    assert process.out.split() == ["term", "term"]


def test_force_release_kills_at_once(stubborn, client):
    process, pids = stubborn("--ttl", "1h")  # so that no renewal can be what finds out
    client.force_release("job")
    process.finish().complaint(76)
    assert process.out == ""
    assert not any(map(state_of, pids))


def test_the_whole_job_dies_with_the_wrapper(stubborn):
    process, pids = stubborn("--ttl", "1h")
    os.killpg(process.pid, signal.SIGKILL)
    await_end(*pids)
    assert process.finish().status == -signal.SIGKILL


def test_a_frozen_wrapper_does_not_let_the_job_outlive_the_lease(stubborn, client):
    process, pids = stubborn("--ttl", 3)
    process.send_signal(signal.SIGSTOP)
    client.lock("job").acquire(30)
    assert not any(map(state_of, pids))
    process.send_signal(signal.SIGCONT)
    process.finish().complaint(76)
