"""The real script on a real server, with a clock that the test sets, against a model that forgets nothing."""

import random
import time

import pytest

from redislock.coordination.rate_limit_protocol import ADMIT, LEAVE

KEYS = ("log", "rules", "queue")
SECOND = 1_000_000


class Limit:
    def __init__(self, db):
        source = ADMIT.source.replace(b"redis.call('TIME')", b"{ 0, ARGV[5] }")
        assert source != ADMIT.source
        self._admit, self.leave = db.register_script(source), db.register_script(LEAVE.source)
        self.now = int(time.time() + 3600) * SECOND  # so that no key expires meanwhile

    def ask(self, token, limit, per, place=""):
        reply = self._admit(KEYS, (token, limit, per, place, self.now))
        return None if reply == 1 else [int(number) for number in reply]


@pytest.mark.parametrize("seed", range(6))
def test_a_caller_gets_in_exactly_when_its_own_rule_and_the_queue_allow(db, seed):
    chance, limit = random.Random(seed), Limit(db)
    rules = [(chance.choice([1, 3, 20]), chance.choice([1, 2, 5]) * SECOND) for _ in range(1 + seed % 3)]
    admitted, queue, outcomes = {}, {}, set()  # token -> time; token -> rule, place, when it lapses
    for step in range(1200):
        limit.now += chance.choice([1, 1, 1000, SECOND // 10, SECOND // 4])
        for rule in rules:  # all stay in use; one that is new cannot see what was trimmed before it came
            if not limit.ask("probe", *rule):
                limit.leave(KEYS, ["probe"])
        token = chance.choice(list(queue)) if queue and chance.random() < 0.5 else f"t{step}"
        if token in queue and chance.random() < 0.2:
            limit.leave(KEYS, [token])
            del queue[token]
            continue
        (most, per), place, _ = queue.pop(token, (chance.choice(rules), 0, 0))
        waits = chance.random() < 0.6
        used = sum(at >= limit.now - per for at in admitted.values())
        if not waits:
            limit.leave(KEYS, [token])
            place = 0
        ahead = sum(at < (place or limit.now) and lapses > limit.now for _, at, lapses in queue.values())
        for _ in range(chance.choice([1, 1, 2])):  # it may be sent twice
            refusal = limit.ask(token, most, per, place if waits else "")
            assert (refusal is None) == (used + ahead < most), step
        outcomes.add(refusal is None)
        if not refusal:
            admitted[token] = limit.now
        elif waits:
            queue[token] = (most, per), refusal[0], limit.now + refusal[2] + 2 * SECOND
        assert not refusal or 0 < refusal[2] <= refusal[1]
    assert outcomes == {True, False}
    if len(rules) == 1:
        times = sorted(admitted.values())
        assert all(later - earlier > per for earlier, later in zip(times, times[most:], strict=False))
    assert db.zcard("log") < 200


def test_the_turn_that_it_gives_is_exact(db):
    limit = Limit(db)
    for token in "abc":
        limit.now += 1234
        assert not limit.ask(token, 3, SECOND)
    limit.now += limit.ask("d", 3, SECOND)[1] - 1
    assert limit.ask("d", 3, SECOND)[1] == 1
    limit.now += 1
    assert not limit.ask("d", 3, SECOND)


def test_a_long_window_that_is_no_longer_used_is_forgotten_in_batches(db):
    limit = Limit(db)
    limit.ask("old", 1, 60 * SECOND)
    for token in range(500):
        limit.now += 1000
        assert not limit.ask(token, 1000, 1000)
    assert db.zcard("log") == 501
    limit.now += 62 * SECOND
    sizes = [limit.ask(f"new{n}", 1000, 1000) or db.zcard("log") for n in range(5)]
    assert sizes == [402, 303, 204, 105, 6]
