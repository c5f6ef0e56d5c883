from ..support.deployments import wait_for


def test_it_tells_the_holder_and_serves_the_next(cli, client, enqueue):
    lease = client.lock("job").acquire()
    waiter = enqueue("job")
    done = cli("force-release", "job", "--yes")
    assert done.status == 0
    assert lease.token.partition("=")[0] in done.out
    assert waiter.result(30).held
    wait_for(lambda: lease.lost)


def test_without_a_terminal_it_needs_yes(start, client):
    client.lock("job").acquire()
    assert "--yes" in start("force-release", "job").finish("y\n").complaint(2)
    assert client.lock("job").locked()


def test_a_free_lock(cli):
    done = cli("force-release", "job", "--yes")
    assert done.status == 1 and "is free" in done.err and "searched" in done.err


def test_a_token_picks_one_holder(cli, client):
    first, second = (client.semaphore("pool", 2).acquire() for _ in range(2))
    assert "no holder has that token" in cli("force-release", "pool", "-y", "--token", "stale").complaint(1)
    (record,) = cli("force-release", "pool", "-y", "--token", first.token, "--json").records
    assert record["released"] == [first.token]
    assert [holder.token for holder in client.inspect("pool").holders] == [second.token]


def test_a_pattern_and_its_dry_run(cli, client, db):
    for name in ("job:a", "job:b", "job:b", "other"):
        client.lock(name, shared=True).acquire()
    db.set("lock:job:theirs", "value")
    done = cli("force-release", "--pattern", "job:*", "--dry-run")
    assert (done.status, done.out.splitlines()[-1]) == (0, "Would release 3 holders of 2 locks.")
    assert len(list(client.list())) == 4
    assert "Released 3 holders." in cli("force-release", "--pattern", "job:*", "--yes").out
    assert {info.name for info in client.list()} == {"job:theirs", "other"}


def test_a_foreign_key_takes_its_exact_value(cli, db):
    db.set("lock:job", "value")
    assert "exact value" in cli("force-release", "job", "--yes").complaint(1)
    assert db.exists("lock:job")
    assert cli("force-release", "job", "--yes", "--token", "value").status == 0
    assert not db.exists("lock:job")


def test_it_asks_on_a_terminal(shell, client):
    lease = client.lock("job").acquire()
    for answer, status in (("", 1), ("y", 0)):
        assert client.lock("job").locked()
        shell.type("redislock force-release job")
        shell.expect(rf"{lease.token.partition('=')[0]}.*\[y/N\]")
        shell.type(answer)
        assert shell.status() == status
    assert not client.lock("job").locked()


def test_whoever_came_during_the_question_keeps_the_lock(shell, client):
    shown = client.lock("job").acquire()
    shell.type("redislock force-release job")
    shell.expect(r"\[y/N\]")
    shown.release()
    successor = client.lock("job").acquire()
    shell.type("y")
    shell.expect("1 had already gone")
    assert shell.status() == 1
    assert client.inspect("job").holders[0].token == successor.token
