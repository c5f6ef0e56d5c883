"""Hypothesis drives the Lua against the model. Any owner may send any call at any time: again, or late."""

import copy
import itertools
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from redislock.locks import scripts

from .rules import EXCLUSIVE, Holder, Model, Waiter
from .store import FENCE, KEYS, LOCK, Store

# Time moves in whole ticks and every ttl ends between two, so the real time that a test takes never counts.
TICK = 1_000_000
TTLS = st.sampled_from([TICK * 3 // 2, TICK // 2, TICK * 5 // 2])
CHANNELS = ("~rl{}a", "~rl{}b")  # of clients "a" and "b"; client "c" polls
NEVER = 2**50  # in ms
MIXES = ["xxxxxx", "xxrrrr", "222222", "x22222", "xxrr23", "111333"]
SEATS = st.integers(0, len(MIXES[0]) - 1)


class Caller(NamedTuple):
    owner: str
    mode: str
    ttl: int

    @property
    def channel(self):
        return channel_of(self.owner) if channel_of(self.owner) in CHANNELS else None


def channel_of(owner):
    return "~rl{}" + owner.partition("-")[0]


def message(kind, fence, beat, owner):
    return f"{kind} {fence} {beat} {len(owner)} {owner}" + (LOCK if kind == "grant" else "")


def nobody(_owner):
    return False


class Machine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.model = store, Model()
        self.callers, self.heirs = [], set()
        self.beats = itertools.count(1)
        self.clock_is_behind = self.in_grace = False
        self.saved = None  # a snapshot of the keys, and the model as it then was
        self.survivors = []  # each (owner, its hold) at a restart
        store.reset()

    @initialize(
        modes=st.sampled_from(MIXES),
        habits=st.lists(st.tuples(st.sampled_from("abc"), TTLS), min_size=6, max_size=6),
        arrivals=st.permutations(range(6)),
        arrived=SEATS,
    )
    def begin(self, modes, habits, arrivals, arrived):
        for seat, (mode, (client, ttl)) in enumerate(zip(modes, habits, strict=True)):
            self.callers.append(Caller(f"{client}-{seat} 1 host label", mode, ttl))
        for channel in CHANNELS:
            self.toggle_subscriber(channel)
        for seat in arrivals[: arrived + 1]:
            self.wait(seat)

    def owner_at(self, seat, holding):
        """Left to chance alone, most calls would come from an owner that holds nothing."""
        holders = [owner for owner in self.model.holders if not owner.startswith("rest:")]
        return holders[seat % len(holders)] if holding and holders else self.callers[seat].owner

    def admit_new_holders(self, is_here=nobody, skipping=()):
        """Judges what a script has granted. Returns the messages owed in its reply, and as pushes."""
        replied, pushed = [], []
        for owner, grant in sorted(self.store.holders().items(), key=lambda item: item[1].fence):
            if owner not in self.model.holders and owner not in skipping:
                waiter = self.model.admit(owner, grant.fence, is_here)
                text = message("grant", grant.fence, waiter.beat, owner)
                if is_here(owner):
                    replied.append(text)
                elif waiter.channel:
                    pushed.append((waiter.channel, text))
        return replied, pushed

    def expect_pushes(self, expected, nudged=False):
        pushes = self.store.pushes()
        assert [push for push in pushes if not push[1].startswith("look")] == expected
        owner, first = next(iter(self.model.queue.items()), (None, None))
        if nudged and not expected and first and first.channel and not first.may_be_passed:
            assert (first.channel, message("look", 0, 0, owner)) in pushes

    @precondition(lambda self: not self.in_grace)
    @rule(seat=SEATS)
    def wait(self, seat):
        self.acquire(self.callers[seat], waits=True)

    @precondition(lambda self: not self.in_grace)
    @rule(seat=SEATS)
    def try_once(self, seat):
        self.acquire(self.callers[seat], waits=False)

    @precondition(lambda self: self.model.queue and not self.in_grace)
    @rule()
    def first_waiter_times_out(self):
        first = next(iter(self.model.queue))
        self.acquire(next(caller for caller in self.callers if caller.owner == first), waits=False)

    def acquire(self, caller, waits):
        (owner, mode, ttl), model, beat = caller, self.model, next(self.beats)
        address = f"PUBLISH {caller.channel}" if caller.channel else "POLL "
        reply = self.store.run(scripts.ACQUIRE, owner, mode, ttl, f"{beat} {address}" if waits else "")
        if owner not in model.holders:
            was_first = owner == next(iter(model.queue), None) and not model.queue[owner].may_be_passed
            if model.is_shared_otherwise(mode):
                assert reply[0] == "limit"
                return
            if waits or owner not in model.queue:
                model.queue[owner] = Waiter(mode, model.now + ttl, beat, caller.channel)
            # One that does not wait has its turn first. Only then may its leaving let in those behind it.
            behind = [] if waits else list(model.queue)[list(model.queue).index(owner) + 1 :]
            refused = type(reply) is list
            _, pushed = self.admit_new_holders(owner.__eq__, skipping=behind if refused else ())
            model.check_nobody_is_kept_waiting(owner.__eq__)
            if not waits and model.queue.pop(owner, None):
                pushed += self.admit_new_holders()[1]
                model.check_nobody_is_kept_waiting(nobody)
            # Only the first waiter is told of a rest, so it must pass the word on when it leaves.
            self.expect_pushes(pushed, nudged=was_first and refused and not waits)
        if owner in model.holders:
            assert reply == model.holders[owner].fence
            model.prolong(owner, ttl)
        else:
            assert reply[0] == "busy"
            first_expiry = min(holder.expires for holder in model.holders.values())
            assert not waits or 0 < reply[2] <= first_expiry - model.now, "it would sleep through an expiry"

    @rule(seat=SEATS, holding=st.booleans())
    def release(self, seat, holding):
        self.give_back(self.owner_at(seat, holding), rest=0)

    @rule(seat=SEATS, holding=st.booleans(), rest=TTLS)
    def release_before_min_hold(self, seat, holding, rest):
        self.give_back(self.owner_at(seat, holding), rest)

    def give_back(self, owner, rest):
        def is_here(waiter):
            return waiter[:2] == owner[:2]

        model = self.model
        reply = self.store.run(scripts.RELEASE, owner, rest)
        holder = model.holders.pop(owner, None)
        model.queue.pop(owner, None)
        if holder and rest:
            model.holders[f"rest:{owner}"] = Holder(holder.mode, holder.fence, model.now + rest)
        replied, pushed = self.admit_new_holders(is_here)
        assert reply == ([bool(holder), *replied] if replied else bool(holder))
        self.expect_pushes(pushed, nudged=holder and rest and not replied)
        model.check_nobody_is_kept_waiting(is_here)

    @rule(seat=SEATS, holding=st.booleans(), ttl=TTLS | st.just(0))
    def extend(self, seat, holding, ttl):
        owner = self.owner_at(seat, holding)
        holder = self.model.holders.get(owner)
        keys = [LOCK] if (holder or self.callers[seat]).mode == EXCLUSIVE else KEYS
        assert self.store.run(scripts.EXTEND, owner, ttl, keys=keys) == bool(holder)
        if holder:
            self.model.prolong(owner, ttl)

    @rule(seat=SEATS, holding=st.booleans())
    def guarded_write(self, seat, holding):
        owner = self.owner_at(seat, holding)
        held = owner in self.model.holders
        assert self.store.run(scripts.CALL, owner, "INCR", "data") == (["done", 1] if held else ["lost"])
        assert self.store.db.delete("data") == held

    @rule(seat=SEATS, holding=st.booleans(), fence=st.sampled_from(["its own", "any", "an older one"]))
    def force_release(self, seat, holding, fence):
        owner, model = self.owner_at(seat, holding), self.model
        holder = model.holders.get(owner)
        seen = {"its own": holder.fence if holder else 1, "any": 0, "an older one": 1}[fence]
        freed = bool(holder) and fence != "an older one"
        assert self.store.run(scripts.FORCE_RELEASE, owner, seen, channel_of(owner)) == freed
        if freed:
            del model.holders[owner]
            self.expect_pushes(self.word_of_loss(owner, holder) + self.admit_new_holders()[1])
            model.check_nobody_is_kept_waiting(nobody)

    def word_of_loss(self, owner, holder):
        channel = channel_of(owner)
        return [(channel, message("lost", holder.fence, 0, owner))] * (channel in self.model.subscribed)

    @precondition(lambda self: not self.in_grace)
    @rule(seat=SEATS, holding=st.booleans(), ttl=TTLS, twice=st.booleans())
    def transfer(self, seat, holding, ttl, twice):
        owner, model = self.owner_at(seat, holding), self.model
        heir = f"ticket:{owner}"
        self.heirs.add(heir)
        for _ in range(1 + twice):
            reply = self.store.run(scripts.TRANSFER, owner, heir, ttl)
            if heir in model.holders:
                assert reply == model.holders[heir].fence
                model.prolong(heir, ttl)
            elif owner in model.holders:
                model.add_holder(heir, model.holders.pop(owner).mode, reply, model.now + ttl)
                self.expect_pushes([], nudged=True)
            else:
                assert reply == 0

    @rule()
    def save(self):
        self.saved = self.store.snapshot(), copy.deepcopy(self.model)

    @precondition(lambda self: self.model.holders)
    @rule(empty=st.booleans(), first_back=st.lists(SEATS, max_size=3))
    def restart(self, empty, first_back):
        model, self.in_grace = self.model, True
        leases = [each for each in model.holders.items() if not each[0].startswith(("rest:", "ticket:"))]
        self.survivors = leases + self.survivors  # some from an earlier restart may still believe in theirs
        self.saved = None if empty else self.saved
        keys, then = copy.deepcopy(self.saved) or ([], Model())
        self.store.restart(keys)
        self.store.age(model.now - then.now)
        model.holders, model.queue = then.holders, then.queue
        model.pass_time(0)
        if self.clock_is_behind:  # then only the counter keeps fences rising, and it has gone back
            model.last_fence = then.last_fence
        for seat in first_back if self.survivors else ():
            self.write_back(seat, TICK // 2)

    @precondition(lambda self: self.model.holders and self.model.queue)
    @rule(leavers=st.lists(SEATS, min_size=1, max_size=3), first_back=st.permutations(range(3)))
    def restart_from_before_a_hand_over(self, leavers, first_back):
        """Left to chance alone, a snapshot would seldom conflict with a lease."""
        self.save()
        for seat in leavers:
            self.release(seat, holding=True)
            self.model.note_deaf_waiters()
        self.restart(False, first_back)

    @precondition(lambda self: self.survivors)
    @rule(seat=SEATS, ttl=TTLS)
    def write_back(self, seat, ttl):
        (owner, claim), model = self.survivors[seat % len(self.survivors)], self.model
        reply = self.store.run(
            scripts.RESTORE, owner, claim.mode, claim.fence, ttl, NEVER * self.in_grace, NEVER
        )
        stored = model.holders.get(owner)
        if stored and stored.fence == claim.fence:
            assert reply == 1
            model.prolong(owner, ttl)
            return
        may_write = stored.fence < claim.fence if stored else self.in_grace
        if stored and may_write:
            del model.holders[owner]
        displaced = model.displaced_by(claim) if may_write else None
        assert reply == (displaced is not None)
        if reply:
            told = [self.word_of_loss(rival, model.holders.pop(rival)) for rival in reversed(displaced)]
            self.expect_pushes(list(itertools.chain(*told)))
            assert model.has_room(claim.mode)
            model.holders[owner] = Holder(claim.mode, claim.fence, model.now + ttl)
            model.queue.pop(owner, None)
            model.last_fence = max(model.last_fence, claim.fence)
            assert int(self.store.db.get(FENCE)) >= claim.fence

    @precondition(lambda self: self.in_grace)
    @rule()
    def end_grace(self):
        self.in_grace = False

    @rule()
    def tick(self):
        self.end_grace()
        self.store.age(TICK)
        self.model.pass_time(TICK)

    @rule(channel=st.sampled_from(CHANNELS))
    def toggle_subscriber(self, channel):
        self.model.subscribed ^= {channel}
        self.store.listen(channel, channel in self.model.subscribed)

    @precondition(lambda self: not self.clock_is_behind)
    @rule(clock_steps_back=st.booleans())
    def upset_the_fence(self, clock_steps_back):
        """Fences must outlast the loss of their counter or a clock that is behind it, though not both."""
        if clock_steps_back:
            self.clock_is_behind = True
            self.model.last_fence += TICK * 1000
            self.store.db.set(FENCE, self.model.last_fence, px=TICK)
        else:
            self.store.db.delete(FENCE)

    @invariant()
    def redis_agrees_with_the_model(self):
        model = self.model
        model.note_deaf_waiters()
        assert {
            owner: (grant.mode, grant.fence, grant.remaining // TICK)
            for owner, grant in self.store.holders().items()
        } == {
            owner: (holder.mode, holder.fence, (holder.expires - model.now) // TICK)
            for owner, holder in model.holders.items()
        }
        assert self.store.waiters() == list(model.queue)
        self.expect_pushes([])

    @invariant()
    def every_key_expires(self):
        assert -1 not in self.store.lifetimes().values()

    def teardown(self):
        """Once everyone has left, nothing remains, without waiting for it to expire."""
        owners = [*(caller.owner for caller in self.callers), *self.heirs]
        for owner in [*owners, *(f"rest:{owner}" for owner in owners)]:
            self.store.run(scripts.RELEASE, owner, 0)
        assert set(self.store.lifetimes()) <= {FENCE}


def test_the_scripts_obey_the_model(server):
    store = Store(server)
    quick = settings(
        max_examples=300,
        stateful_step_count=40,
        derandomize=True,
        phases=[Phase.generate, Phase.shrink],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    try:
        run_state_machine_as_test(lambda: Machine(store), settings=quick)
    finally:
        store.close()
