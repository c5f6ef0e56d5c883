"""Requests as they go out, and replies as they are read. No server."""

import hiredis
import pytest

from redislock.info import Holder, Waiter
from redislock.locks import protocol, scripts
from redislock.locks.keys import Keyspace
from redislock.locks.options import EXCLUSIVE, READER, Options
from redislock.locks.protocol import Busy, Granted, Incompatible, Outcome, Page, Push, Released
from redislock.transport import Failure

SENT_AT, NOW_US = 12.5, 9_000_000
KEYS = Keyspace("lock:").keys("a")
OWNER = b"ab-1 42 host a label"
ACQUIRE = protocol.acquire(KEYS, OWNER, Options(30))
EXTEND = protocol.extend(KEYS, OWNER, EXCLUSIVE, b"1", 1)
RELEASE = protocol.release(KEYS, OWNER, 0, 1, False)
TRANSFER = protocol.transfer(KEYS, OWNER, b"heir", 1, 1)
CALL = protocol.call(KEYS, OWNER, [b"PING"], [])
FORCE = protocol.force_release(KEYS, OWNER, 7, b"channel")
GRANT, PUSH = b"grant 7 2 3 a block:a b", Push(b"grant", 7, 2, b"a b", b"lock:a b")


def words(request):
    reader = hiredis.Reader()
    reader.feed(request.payload)
    return reader.gets()


def read(request, reply, resent=False):
    return request.kind.read(reply, SENT_AT, resent)


def packed(script, keys, *arguments):
    return hiredis.pack_command((b"EVALSHA", script.sha, b"%d" % len(keys), *keys, *arguments))


@pytest.mark.parametrize("prefix", ["lock:", "", "{é}%b"])
@pytest.mark.parametrize("name", ["a", "é %d\r\n$1\0", "n" * 1024], ids=["plain", "odd", "longest"])
def test_requests_are_what_hiredis_would_pack(prefix, name):
    keyspace, owner = Keyspace(prefix), b"ab-1 42 host %s \xff\r\n"
    keys = keyspace.keys(name)
    stem = keyspace.stem(keys.slot)
    kinds = (b"queue:", b"lapses:", b"waiters:", b"sharers:")
    six = [(prefix + name).encode(), stem + b"fence", *[stem + kind + name.encode() for kind in kinds]]

    def check(request, *command):
        assert (request.payload, request.slot) == (packed(*command), keys.slot)

    check(protocol.acquire(keys, owner, Options(30)), scripts.ACQUIRE, six, owner, b"x", b"30000", b"")
    waiting = protocol.acquire(keys, owner, Options(0.5, 12), b"3 POLL ")
    check(waiting, scripts.ACQUIRE, six, owner, b"12", b"500", b"3 POLL ")
    check(protocol.extend(keys, owner, EXCLUSIVE, b"500", 1), scripts.EXTEND, six[:1], owner, b"500")
    check(protocol.extend(keys, owner, READER, b"500", 1), scripts.EXTEND, six, owner, b"500")
    check(protocol.release(keys, owner, -3, 1, False), scripts.RELEASE, six, owner, b"0")
    check(protocol.release(keys, owner, 1.2341, 1, True), scripts.RELEASE, six, owner, b"1235")
    check(protocol.transfer(keys, owner, b"heir", 2, 1), scripts.TRANSFER, six, owner, b"heir", b"2000")
    check(protocol.call(keys, owner, [b"GET", b"k"], [b"k"]), scripts.CALL, [*six, b"k"], owner, b"GET", b"k")
    check(protocol.force_release(keys, owner, 7, b"c"), scripts.FORCE_RELEASE, six, owner, b"7", b"c")
    check(protocol.inspect(keys, (5, 6)), scripts.INSPECT, six, b"%d" % protocol.PAGE, b"5", b"6")


@pytest.mark.parametrize(
    ("asked", "reply", "resent", "expected"),
    [
        (ACQUIRE, 7, True, Granted(7, SENT_AT)),
        (ACQUIRE, [b"busy", b"holder", 249], False, Busy(False, b"holder", 0.25)),
        (ACQUIRE, [b"busy", b"", 0], True, Busy(True, b"", 0.001)),
        (ACQUIRE, [b"limit", b"holder"], False, Incompatible(False, b"holder")),
        (ACQUIRE, [b"newer", b"holder"], True, Incompatible(True, b"holder")),
        (EXTEND, 1, False, True),
        (EXTEND, 0, True, False),
        (RELEASE, 1, True, Released(True)),
        (RELEASE, 0, False, Released(False)),
        (RELEASE, 0, True, Released(None)),
        (RELEASE, [1, GRANT, GRANT], False, Released(True, (PUSH, PUSH))),
        (RELEASE, [0, GRANT], True, Released(None, (PUSH,))),
        (TRANSFER, 7, False, Granted(7, SENT_AT)),
        (TRANSFER, 0, True, None),
        (CALL, [b"done", [1, None]], False, Outcome(True, [1, None])),
        (CALL, [b"done"], False, Outcome(True)),
        (CALL, [b"error", b"ERR \xff"], False, Outcome(True, error="ERR \ufffd")),
        (CALL, [b"lost"], False, Outcome(False)),
        (FORCE, 1, False, True),
        (FORCE, 0, False, False),
        (FORCE, 0, True, True),
        (protocol.inspect(KEYS), None, False, None),
        (protocol.scan(0, b"0", b"*"), [b"17", [b"k"]], False, (b"17", [b"k"])),
    ],
)
def test_a_reply_is_read_into_its_type(asked, reply, resent, expected):
    value = read(asked, reply, resent)
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (GRANT, PUSH),
        (b"lost 7 0 3 a b", Push(b"lost", 7, 0, b"a b", b"")),
        (b"look 0 0 1 a", Push(b"look", 0, 0, b"a", b"")),
        *[(foreign, None) for foreign in (b"", b"hello", b"grant 7 2 3", b"some words of another program")],
    ],
)
def test_pushes(message, expected):
    assert protocol.read_push(message) == expected


def page(value, ttl_ms=1500, sharers=(), queue=()):
    return read(protocol.inspect(KEYS), [NOW_US, value, ttl_ms, sharers, queue])


def test_a_page_shows_the_holder_and_the_waiters_that_have_not_lapsed():
    queue = [[b"cd-1 43 far ", b"8000000 9001 r 1 POLL "], [b"cd-2 43 far ", b"8500000 9000 x 1 POLL "]]
    assert page(b"redislock/1 x 7000000 " + OWNER, queue=queue) == Page(
        {OWNER: Holder("ab-1", "host", 42, "a label", 7_000_000, 2, 1.5, "exclusive")},
        [Waiter("cd-1", "far", 43, None, 1, "shared")],
        None,
    )


def test_a_page_shows_the_sharers_that_have_not_expired():
    sharers = [[OWNER, NOW_US + 1, 500], [b"cd-1 43 far ", NOW_US + 2, 0]]
    assert page(b"redislock/1 3 0 group", sharers=sharers).holders == {
        OWNER: Holder("ab-1", "host", 42, "a label", NOW_US + 1, 0, 0.5, "semaphore:3")
    }


@pytest.mark.parametrize(("value", "mode"), [(b"theirs", "foreign"), (b"redislock/2 x", "newer")])
def test_a_page_shows_a_value_that_is_not_ours(value, mode):
    assert page(value, -1).holders == {value: Holder(value.decode(), *[None] * 6, mode)}


def test_a_full_page_says_where_the_next_starts():
    queue = [[OWNER, b"%d 9001 x 1 POLL " % place] for place in range(protocol.PAGE)]
    assert page(None, queue=queue).next == (0, protocol.PAGE - 1)
    assert page(None, queue=queue[1:]).next is None


@pytest.mark.parametrize("asked", [ACQUIRE, EXTEND, TRANSFER])
def test_only_a_reply_that_gives_time_waits_for_the_replicas(asked):
    replies = [1, 0, [b"busy", b"", 0], Failure("NOSCRIPT", "")]
    assert [asked.kind.needs_replicas(reply) for reply in replies] == [True, False, False, False]
    assert asked.kind.grants == (asked is not EXTEND)
