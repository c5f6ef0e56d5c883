"""`redislock jobs`, and what `doctor` says of a server that has jobs."""

import pytest

from redislock.jobs import Queue

from .support import HOSTILE, SPELLED_OUT


@pytest.fixture
def queue(client):
    queue = Queue(client, "orders", max_attempts=1)
    for number in range(3):
        queue.put({"order": number}, key=f"{HOSTILE}{number}")
        with pytest.raises(ValueError), queue.take():
            raise ValueError(HOSTILE)
    queue.put("later", delay=60)
    return queue


def test_it_shows_counts_and_dead_jobs_as_plain_text(cli, queue):
    shown = cli("jobs", "orders", "--limit", "2").out
    assert shown.startswith("orders: 1 waiting (0 due), 0 running, 3 dead") and "and 1 more" in shown
    assert f"ValueError: {SPELLED_OUT}" in shown and '{"order":1}' in shown and "\x1b" not in shown
    (record,) = cli("jobs", "orders", "--json").records
    assert [job["id"] for job in record["dead_jobs"]] == [job.id for job in queue.dead()]


def test_it_retries_and_drops(cli, queue):
    first = queue.dead()[0].id
    done = cli("jobs", "orders", "--retry", str(first), "--retry", "7")
    assert (done.status, done.out) == (1, "retried 1 job\n") and "1 not retried" in done.err
    assert "--yes" in cli("jobs", "orders", "--drop", "all").err and queue.counts() == (2, 1, 0, 2)
    assert cli("jobs", "orders", "--drop", "all", "--yes").out == "dropped 2 jobs\n"
    assert queue.counts() == (2, 1, 0, 0)


def test_doctor_wants_jobs_on_disk(cli, queue, db):
    def levels():
        return [each["level"] for each in cli("doctor", "--json").records if each["check"] == "jobs"]

    assert levels() == ["risk"]
    db.config_set("appendonly", "yes")
    assert levels() == ["warning"]
    db.config_set("appendfsync", "always")
    assert levels() == ["ok"]
