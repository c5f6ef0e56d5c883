"""Every transition of a claim and a lease. The time is an argument, so there is no server and no sleep."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redislock.locks import protocol
from redislock.locks.keys import Keyspace
from redislock.locks.options import EXCLUSIVE, READER, Options
from redislock.locks.protocol import Granted, Push
from redislock.locks.state import ENDED, GONE, HELD, LOST, WAITING, Claim, LeaseState
from redislock.transport import SILENT, Failure

from .test_protocol import words

TTL, USABLE = 30, 29.65  # less 1% and 50 ms
T0 = 1000.0  # when the grant was asked for
FENCE = 7
UNKNOWN = Failure(SILENT, "no reply")


class Witness:
    def __init__(self):
        self.ended, self.losses = [], 0

    def _on_lost(self, claim, cause):
        self.losses += 1


@pytest.fixture
def witness():
    return Witness()


def waiting(witness, names="a", **options):
    """A lease, and then its claim on each name."""
    keys = tuple(map(Keyspace("lock:").keys, names))
    lease = LeaseState(keys, Options(TTL, **options), witness)
    return lease, *[lease.add(Claim(b"owner", each, lease.options, witness.ended.append)) for each in keys]


def held(witness, names="a", **options):
    lease, *claims = waiting(witness, names, **options)
    assert all(claim.accept(Granted(FENCE, T0), T0) for claim in claims)
    lease.grant(T0)
    return lease, *claims


def reenter(witness, claim, **options):
    lease = LeaseState((claim.keys,), Options(TTL, **options), witness)
    lease.add(claim)
    return lease


def push(kind, fence=FENCE, beat=0):
    return Push(kind, fence, beat, b"owner", b"lock:a")


@pytest.mark.parametrize("kind", [b"grant", b"look", b"lost"])
def test_a_push_wakes_the_waiter_even_if_it_came_before_the_wait(witness, kind):
    _, claim = waiting(witness)
    wakeup = claim.news()
    assert not wakeup.is_set
    claim.hear(push(kind))
    assert wakeup.is_set and claim.news().is_set and claim.state == WAITING
    claim.pushed_grant(1, T0)
    assert not claim.news().is_set


@pytest.mark.parametrize(
    ("kind", "beat", "grant"), [(b"grant", 2, Granted(FENCE, T0)), (b"grant", 1, None), (b"look", 2, None)]
)
def test_a_pushed_grant_counts_once_and_only_for_the_latest_heartbeat(witness, kind, beat, grant):
    _, claim = waiting(witness)
    claim.hear(push(kind, beat=beat))
    assert [claim.pushed_grant(2, T0), claim.pushed_grant(2, T0)] == [grant, None]


@pytest.mark.parametrize(("ttl", "usable"), [(TTL, USABLE), (1000, 989.95), (0.1, 0.089)])
def test_a_claim_counts_from_its_request_less_a_margin(witness, ttl, usable):
    _, claim = waiting(witness, ttl=ttl)
    assert claim.schedule(T0) is None
    assert claim.accept(Granted(FENCE, T0), T0 + ttl / 4)
    renew_at, deadline = claim.schedule(T0 + ttl / 4)
    assert (claim.state, claim.fence) == (HELD, FENCE)
    assert deadline - T0 == pytest.approx(usable)
    assert ttl * 0.3 <= renew_at - T0 <= ttl / 3


def test_a_grant_that_is_read_late_is_refused_and_the_wait_goes_on(witness):
    _, claim = waiting(witness)
    assert not claim.accept(Granted(FENCE, T0), T0 + 19.8)
    assert (claim.state, claim.fence) == (WAITING, 0)
    assert claim.accept(Granted(FENCE, T0), T0 + 19.7)


def test_a_revoked_grant_and_all_before_it_are_refused(witness):
    _, claim = waiting(witness)
    claim.hear(push(b"lost", 7))
    claim.hear(push(b"lost", 5))
    assert [claim.accept(Granted(fence, T0), T0) for fence in (6, 7, 8)] == [False, False, True]


@pytest.mark.parametrize("event", [lambda claim: None, lambda claim: claim.lose(GONE), Claim.end])
def test_a_claim_is_granted_only_once(witness, event):
    _, claim = held(witness)
    event(claim)
    before = claim.state, claim.fence, claim.deadline
    assert not claim.accept(Granted(FENCE + 1, T0 + 1), T0 + 1)
    assert (claim.state, claim.fence, claim.deadline) == before


def test_an_adopted_claim_renews_in_the_mode_of_its_ticket(witness):
    _, claim = held(witness)
    assert (
        claim.renewal(T0)[0].payload == protocol.extend(claim.keys, b"owner", EXCLUSIVE, b"30000", 1).payload
    )
    claim.inherit(READER)
    assert claim.renewal(T0)[0].payload == protocol.extend(claim.keys, b"owner", READER, b"30000", 1).payload


@pytest.mark.parametrize(
    ("options", "ttl", "sent_ms", "earns"),
    [
        ({}, None, 30_000, USABLE),
        ({}, 100, 100_000, 98.95),
        ({"renew": False}, None, 0, 0),  # which only checks
        ({"renew": False}, 100, 100_000, 98.95),
        ({"max_hold": 35}, None, 25_305, 25),
        ({"max_hold": 35}, 100, 25_305, 25),
    ],
)
def test_what_a_renewal_asks_for_and_would_earn(witness, options, ttl, sent_ms, earns):
    _, claim = held(witness, **options)
    request, deadline = claim.renewal(T0 + 10, ttl)
    assert int(words(request)[-1]) == sent_ms
    assert deadline - (T0 + 10) == pytest.approx(earns)
    assert claim.deadline == T0 + USABLE


def test_a_confirmed_renewal_moves_the_deadline_but_never_back(witness):
    _, claim = held(witness)
    assert claim.renewed(True, T0 + 100, T0 + 10)
    assert not claim.renewed(True, T0 + 50, T0 + 11)
    renew_at, deadline = claim.schedule(T0 + 11)
    assert deadline == T0 + 100 and T0 + 79 < renew_at < T0 + 81


def test_a_failed_renewal_is_soon_tried_again_and_earns_nothing(witness):
    _, claim = held(witness)
    assert not claim.renewed(UNKNOWN, T0 + 100, T0 + 10)
    renew_at, deadline = claim.schedule(T0 + 10)
    assert deadline == T0 + USABLE and T0 + 10 < renew_at <= T0 + 10.5


@pytest.mark.parametrize(("reply", "after", "cause"), [(False, 10, GONE), (True, USABLE, "in time")])
def test_a_renewal_that_is_refused_or_confirmed_late_is_a_loss(witness, reply, after, cause):
    lease, claim = held(witness)
    assert not claim.renewed(reply, T0 + 100, T0 + after)
    assert (claim.state, claim.deadline) == (LOST, T0 + USABLE) and cause in lease.loss


@pytest.mark.parametrize(
    ("options", "life", "cause"),
    [({}, USABLE, "in time"), ({"renew": False}, USABLE, "ttl ran out"), ({"max_hold": 5}, 5, "max_hold")],
)
@pytest.mark.parametrize("noticed_by", ["the watchdog", "the holder"])
def test_a_lease_is_lost_at_its_deadline(witness, options, life, cause, noticed_by):
    lease, claim = held(witness, **options)
    just_before = math.nextafter(T0 + life, 0)
    assert (claim.schedule(just_before)[0] == math.inf) == bool(options)  # those have no renewal to come
    assert not lease.is_overdue(just_before) and not lease.is_lost(just_before)
    assert lease.is_overdue(T0 + life)
    assert claim.schedule(T0 + life) is None if noticed_by == "the watchdog" else lease.is_lost(T0 + life)
    assert cause in lease.loss and witness.ended == [claim] and witness.losses == 1
    assert lease.is_lost(T0) and not lease.is_overdue(T0 + life)


def test_max_hold_and_min_hold_count_from_the_grant_of_the_whole_lease(witness):
    lease, claim = waiting(witness, min_hold=8, max_hold=5)
    claim.accept(Granted(FENCE, T0), T0)
    assert lease.grant(T0 + 2) == [claim]
    claim.renewed(True, claim.renewal(T0 + 3, 100)[1], T0 + 3)
    assert claim.deadline == T0 + 7
    assert [words(claim.release(T0 + after))[-1] for after in (3, 11)] == [b"7000", b"0"]
    claim.waive_min_hold()
    assert words(claim.release(T0 + 3))[-1] == b"0"


def test_reentry_leaves_the_limits_of_the_outer_lease_alone(witness):
    _, claim = held(witness)
    before = claim.schedule(T0)
    assert reenter(witness, claim, max_hold=1).grant(T0) == []
    assert claim.schedule(T0) == before


def test_a_loss_reaches_each_lease_once_with_its_first_cause(witness):
    outer, first, second = held(witness, "ab")
    inner = reenter(witness, second)
    inner.grant(T0)
    for claim, cause in (second, "one cause"), (second, "another"), (first, "another"):
        claim.lose(cause)
    assert outer.loss == inner.loss and "'b' was lost: one cause" in outer.loss
    assert witness.ended == [second, first] and witness.losses == 2


def test_only_a_held_claim_can_be_lost(witness):
    lease, claim = waiting(witness)
    claim.lose(GONE)
    assert claim.state == WAITING
    claim.end()
    claim.lose(GONE)
    assert claim.state == ENDED and lease.loss is None and witness.ended == [claim]


def test_nobody_is_told_of_a_loss_before_the_grant_or_after_the_finish(witness):
    early, claim = waiting(witness)
    claim.accept(Granted(FENCE, T0), T0)
    claim.lose(GONE)
    late, claim = held(witness)
    late.finish()
    claim.lose(GONE)
    assert early.loss and late.loss and witness.losses == 0


def test_a_forked_child_loses_the_lease_and_runs_no_callback(witness):
    lease, claim = held(witness)
    claim.disown()
    assert claim.state == LOST and lease.is_lost(T0) and "parent process" in lease.loss
    assert witness.ended == [] and witness.losses == 0


@pytest.mark.parametrize("last", ["outer", "inner"])
def test_a_claim_ends_with_its_last_lease(witness, last):
    outer, claim = held(witness)
    leases = {"outer": outer, "inner": reenter(witness, claim)}
    last = leases.pop(last)
    (first,) = leases.values()
    assert first.end() == first.end() == [] and claim.state == HELD
    assert last.end() == [claim] and claim.state == ENDED


def test_ending_returns_a_claim_until_redis_is_known_to_have_no_trace_of_it(witness):
    lease, first, second = held(witness, "ab")
    assert lease.end() == [first, second]
    first.settle()
    second.settle(False)
    assert lease.end() == [second]


def test_a_lease_that_ended_in_time_is_never_lost(witness):
    lease, claim = held(witness)
    lease.end()
    assert not lease.is_lost(T0 + 100) and claim.schedule(T0 + 100) is None and witness.losses == 0


@pytest.mark.parametrize("lost", ["a", "b"])
def test_shedding_clears_a_loss_only_if_what_is_kept_is_held(witness, lost):
    lease, kept, shed, busy = waiting(witness, "abc")
    for claim in (kept, shed):
        claim.accept(Granted(FENCE, T0), T0)
    busy.settle()
    (kept if lost == "a" else shed).lose(GONE)
    assert lease.shed(1) == [shed] and shed.state == busy.state == ENDED
    assert (lease.loss is None) == (lost == "b")
    assert lease.claims == [kept, shed, busy]  # so that an interruption still undoes them
    lease.forget(1)
    assert lease.claims == [kept]


def test_a_lease_names_its_locks(witness):
    assert [str(held(witness, names)[0]) for names in ("a", "abc")] == ["lock 'a'", "lock 'a' and 2 more"]


EVENTS = ["grant", "ask", "ask for more", "confirm", "refuse", "fail", "look", "tick", "force", "end"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    renew=st.booleans(),
    max_hold=st.sampled_from([None, 5, 45]),
    start=st.sampled_from(
        [[], [("grant", 0)], [("grant", 1), ("ask", 9)], [("grant", 0), ("ask for more", 1)]]
    ),
    events=st.lists(st.tuples(st.sampled_from(EVENTS), st.sampled_from([0, 1, 9, 21, USABLE])), max_size=15),
)
def test_the_rules_hold_in_any_order_of_events(renew, max_hold, start, events):
    witness = Witness()
    lease, claim = waiting(witness, renew=renew, max_hold=max_hold)
    now, hold_ends = T0, math.inf
    key_expires = 0  # the earliest that it can, by what Redis has confirmed
    asked = []  # renewals under way: the deadline that each would earn, and the key's expiry after it
    for event, pause in start + events:
        state, deadline, loss, sent_at = claim.state, claim.deadline, lease.loss, now
        now += pause
        confirmed = False
        if event == "grant" and claim.accept(Granted(FENCE, sent_at), now):
            lease.grant(now)
            key_expires, hold_ends = sent_at + claim.options.ttl, now + claim.options.max_hold
        elif event.startswith("ask") and claim.schedule(now):
            request, earned = claim.renewal(now, None if event == "ask" else 100)
            asked.append((earned, now + int(words(request)[-1]) / 1000))
        elif event in ("confirm", "refuse", "fail") and asked:
            (earned, expires), confirmed = asked.pop(), event == "confirm"
            moved = claim.renewed(UNKNOWN if event == "fail" else confirmed, earned, now)
            assert moved == (claim.deadline > deadline)
            key_expires = max(key_expires, expires) if confirmed else key_expires
        elif event == "look" and lease.granted and not lease.ended:
            assert lease.is_lost(now) == (loss is not None or now >= deadline)
        elif event == "tick":
            assert bool(claim.schedule(now)) == (state == HELD and now < deadline)
        elif event == "force":
            claim.lose("it was force-released")
        elif event == "end":
            lease.end()

        assert claim.state >= state
        if state != WAITING and claim.deadline != deadline:
            assert confirmed and state == HELD and now < deadline < claim.deadline
        if claim.state == HELD:
            assert claim.deadline < key_expires and claim.deadline <= hold_ends
        assert loss in (None, lease.loss)
        assert witness.losses == (lease.loss is not None)
        assert bool(witness.ended) == (claim.state in (LOST, ENDED))
