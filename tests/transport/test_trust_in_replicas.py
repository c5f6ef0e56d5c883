"""When a primary is in doubt, with no server and no sleep."""

from redislock.transport.trust.replicas import VOUCH_LASTS, Replicas


def report(*replicas, written=100):
    lines = [
        b"slave%d:ip=::1,port=1,state=online,offset=%d,lag=%d" % (n, *each) for n, each in enumerate(replicas)
    ]
    return b"\r\n".join([b"# Replication", b"role:master", *lines, b"master_repl_offset:%d" % written, b""])


def with_two():
    replicas = Replicas()
    replicas.reported(report((100, 0), (100, 1)), now=1)
    assert replicas.known == 2 and not replicas.is_doubted(1)
    return replicas


def test_a_lag_below_zero_is_no_silence():
    replicas = with_two()
    replicas.reported(report((100, -1), (100, 0)), now=2)
    assert not replicas.is_doubted(2)


def test_a_replica_that_is_loading_does_not_count():
    replicas = Replicas()
    replicas.reported(report((0, 0)), now=1)
    assert replicas.known == 0


def test_a_vouching_lasts_a_moment_and_must_be_newer_than_the_doubt():
    replicas = with_two()
    replicas.acknowledged(1, demanded=2, now=2)
    replicas.vouched(since=2, replicas_up=2, asked_at=3, now=3)
    assert not replicas.is_doubted(3) and replicas.is_doubted(3 + VOUCH_LASTS)
    replicas.acknowledged(0, demanded=1, now=3.5)
    replicas.vouched(since=2, replicas_up=2, asked_at=3.4, now=3.6)
    assert replicas.is_doubted(3.6)


def test_a_report_ends_the_doubt_only_once_all_have_caught_up():
    replicas = with_two()
    replicas.acknowledged(1, demanded=2, now=2)
    for now in (2, 2.5):
        replicas.reported(report((200, 0), (100, 1), written=200), now)
    assert replicas.is_doubted(2.5)
    replicas.reported(report((200, 0), (200, 0), written=200), now=3)
    assert not replicas.is_doubted(3)


def test_a_replica_that_has_left_is_accounted_for_only_when_the_majority_sees_it_down():
    replicas = with_two()
    replicas.reported(report((100, 0)), now=2)
    replicas.vouched(since=2, replicas_up=2, asked_at=3, now=3)
    assert replicas.is_doubted(10)
    replicas.vouched(since=2, replicas_up=1, asked_at=10, now=10)
    assert replicas.known == 1 and not replicas.is_doubted(99)


def test_a_replica_that_comes_back_is_waited_for_though_another_is_still_away():
    replicas = with_two()
    replicas.acknowledged(0, demanded=2, now=2)
    replicas.reported(report((100, 1), (100, 1), written=200), now=2)
    replicas.reported(report((200, 0), (100, 2), written=200), now=3)
    assert replicas.answering == 1 and replicas.is_doubted(3)


def test_a_new_replica_does_not_stand_in_for_one_that_has_left():
    """The one that has left may have been promoted, as when Sentinel fails over twice."""
    replicas = Replicas()
    replicas.reported(report((100, 0)), now=1)
    replicas.acknowledged(1, demanded=1, now=2)
    replicas.reported(other := report((100, 0)).replace(b"port=1", b"port=2"), now=2)
    replicas.acknowledged(1, demanded=1, now=2.1)
    assert replicas.is_doubted(2.1)
    replicas.vouched(since=2, replicas_up=1, asked_at=3, now=3)
    replicas.reported(other, now=9)
    assert replicas.known == 1 and not replicas.is_doubted(9)
