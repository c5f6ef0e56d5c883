"""Old and new processes on one lock, one semaphore and one ticket."""

import socket

import pytest

from ..support.deployments import wait_for
from .peers import WITHIN, Raised, await_waiters

NAME = "größe:商品 1"
MODES = {"exclusive": {}, "shared": {"shared": True}, "semaphore:2": {"limit": 2}}
each_mode = pytest.mark.parametrize("mode", MODES)


def contend(fleet, db, **options):
    """Each worker's threads or tasks take turns. Gives `(start, end, fence)` of all, earliest first."""
    gate = fleet["old_sync"].acquire(NAME)  # or one process could be done before the next has begun
    jobs = [peer.start("take_turns", NAME, 25, **options) for peer in fleet.values() for _ in range(2)]
    await_waiters(db, NAME, len(jobs))
    fleet["old_sync"].release(gate)
    turns = sorted(turn for job in jobs for turn in job.result())
    assert len(turns) == 25 * len(jobs)
    return turns


def most_at_once(turns):
    return max(sum(start <= moment < end for start, end, _ in turns) for moment, _, _ in turns)


def pick(record, *fields):
    return tuple(record[field] for field in fields)


def test_contenders_never_overlap_and_their_fences_rise(fleet, db):
    turns = contend(fleet, db)
    assert most_at_once(turns) == 1
    fences = [fence for _, _, fence in turns]
    assert fences == sorted(set(fences))


def test_contenders_keep_to_a_semaphores_limit(fleet, db):
    turns = contend(fleet, db, limit=3)
    assert most_at_once(turns) <= 3
    assert len({fence for _, _, fence in turns}) == len(turns)


def test_fences_rise_from_the_shared_counter_when_the_clock_is_behind_it(one, other, db):
    """Otherwise the server's clock alone would make them rise, even if each version had its own counter."""
    first = one.acquire(NAME)
    one.release(first)
    (counter,) = db.scan_iter("*}fence")
    ahead = db.incrby(counter, 30_000_000)
    assert other.acquire(NAME) > ahead > first


def test_a_release_is_pushed_to_the_waiter(one, other, db):
    held = one.acquire(NAME)
    assert other.try_acquire(NAME) is None
    waiter = other.start("acquire", NAME)
    await_waiters(db, NAME, 1)
    assert not waiter.done()
    one.release(held)
    assert waiter.result() > held
    assert one.try_acquire(NAME) is None
    other.release(waiter.result())
    assert one.inspect(NAME) is None


def test_waiters_are_served_in_order_of_arrival(one, other, db):
    holder, held, queue = one, one.acquire(NAME), []
    for peer in (other, one, one, other, other, one):
        queue.append((peer, peer.start("acquire", NAME)))
        await_waiters(db, NAME, len(queue))
    while queue:
        assert not any(waiter.done() for _, waiter in queue)
        holder.release(held)
        holder, waiter = queue.pop(0)
        assert waiter.result() > held
        held = waiter.result()


def test_a_timeout_names_the_holder_and_leaves_the_queue(one, other):
    one.acquire(NAME, label="nightly report")
    with pytest.raises(Raised, match=rf"^LockTimeout: .*\b{one.pid}\b.*nightly report"):
        other.acquire(NAME, timeout=0.05)
    assert not one.inspect(NAME)["waiters"]


@each_mode
def test_inspect_shows_holders_and_waiters(one, other, db, mode):
    held = one.acquire(NAME, label="süß job", **MODES[mode])
    for count, peer in enumerate((other, one), 1):
        peer.start("acquire", NAME, label=f"number {count}")
        await_waiters(db, NAME, count)
    info, host = other.inspect(NAME), socket.gethostname()
    (holder,) = info["holders"]
    assert pick(holder, "token", "fence") == (one.token(held), held)
    assert pick(holder, "host", "pid", "label", "mode") == (host, one.pid, "süß job", mode)
    assert 0 <= holder["held_for"] < 60 and 240 < holder["remaining"] <= 301
    assert [pick(waiter, "host", "pid", "label", "mode") for waiter in info["waiters"]] == [
        (host, other.pid, "number 1", "exclusive"),
        (host, one.pid, "number 2", "exclusive"),
    ]


@each_mode
def test_force_release_tells_the_holder_and_serves_the_waiter(one, other, db, mode):
    held = one.acquire(NAME, **MODES[mode])
    waiter = one.start("acquire", NAME)
    await_waiters(db, NAME, 1)  # so the holder's process is subscribed
    assert not other.force_release(NAME, "not-its-token")
    assert other.force_release(NAME, one.token(held))
    wait_for(lambda: one.lost(held), WITHIN)
    assert waiter.result() > held
    with pytest.raises(Raised, match=r"^LockLost"):
        one.release(held)
    assert other.force_release(NAME)
    assert one.inspect(NAME) is None


def test_readers_share_and_do_not_overtake_a_writer(one, other, db):
    first, second = one.acquire(NAME, shared=True), other.acquire(NAME, shared=True)
    writer = other.start("acquire", NAME)
    await_waiters(db, NAME, 1)
    late = [peer.start("acquire", NAME, shared=True) for peer in (one, other)]
    await_waiters(db, NAME, 3)

    other.release(second)
    assert [holder["fence"] for holder in other.inspect(NAME)["holders"]] == [first]
    one.release(first)
    assert writer.result() > second > first
    assert not any(reader.done() for reader in late)
    other.release(writer.result())
    assert min(reader.result() for reader in late) > writer.result()


def test_min_hold_keeps_the_lock_taken_after_its_release(one, other):
    one.release(one.acquire(NAME, min_hold=100))
    assert other.try_acquire(NAME) is None
    (holder,) = other.inspect(NAME)["holders"]
    assert holder["token"].startswith("rest:") and 60 < holder["remaining"] <= 101


def test_a_waiter_gets_the_lock_when_min_hold_ends(one, other, db):
    held = one.acquire(NAME, min_hold=0.5)
    waiter = other.start("acquire", NAME)
    await_waiters(db, NAME, 1)
    one.release(held)
    assert waiter.result() - held > 400_000  # a fence is the server's time in µs


def test_a_semaphore_counts_the_permits_of_both(one, other, db):
    first, second = one.acquire(NAME, limit=2), other.acquire(NAME, limit=2)
    assert [peer.try_acquire(NAME, limit=2) for peer in (one, other)] == [None, None]
    waiter = other.start("acquire", NAME, limit=2)
    await_waiters(db, NAME, 1)
    one.release(first)
    third = waiter.result()
    assert sorted(holder["fence"] for holder in one.inspect(NAME)["holders"]) == [second, third]


def test_a_semaphore_refuses_another_limit(one, other):
    one.acquire(NAME, limit=2)
    with pytest.raises(Raised, match=r"^LockError"):
        other.try_acquire(NAME, limit=3)


@each_mode
def test_a_ticket_is_adopted_once(one, other, mode):
    held = one.acquire(NAME, **MODES[mode])
    ticket = one.detach(held)
    assert other.try_acquire(NAME) is None
    adopted = other.adopt(ticket)
    assert adopted > held
    (holder,) = one.inspect(NAME)["holders"]
    assert pick(holder, "pid", "fence", "mode") == (other.pid, adopted, mode)
    for peer in (one, other):
        with pytest.raises(Raised, match=r"^LockLost"):
            peer.adopt(ticket)
    other.release(adopted)
    assert one.inspect(NAME) is None
