"""The model: who may hold a lock and who must. It judges the grants that Redis made, and predicts none."""

from dataclasses import dataclass

EXCLUSIVE, READER = "x", "r"


@dataclass
class Holder:
    mode: str
    fence: int
    expires: int


@dataclass
class Waiter:
    mode: str
    lapses: int
    beat: int
    channel: str | None  # None for one that polls
    may_be_passed: bool = False  # it has been without a subscriber since its last heartbeat


class Model:
    def __init__(self):
        self.now = 0
        self.holders = {}
        self.queue = {}  # in order of arrival
        self.subscribed = set()
        self.last_fence = 0

    def pass_time(self, ms):
        self.now += ms
        self.holders = {owner: each for owner, each in self.holders.items() if each.expires > self.now}
        self.queue = {owner: each for owner, each in self.queue.items() if each.lapses > self.now}

    def note_deaf_waiters(self):
        for waiter in self.queue.values():
            waiter.may_be_passed |= not self.can_hear(waiter)

    def can_hear(self, waiter):
        return waiter.channel is None or waiter.channel in self.subscribed

    def has_room(self, mode):
        if any(holder.mode != mode for holder in self.holders.values()):
            return False
        return mode == READER or len(self.holders) < (1 if mode == EXCLUSIVE else int(mode))

    def is_shared_otherwise(self, mode):
        return mode != EXCLUSIVE and any(each.mode not in (mode, EXCLUSIVE) for each in self.holders.values())

    def prolong(self, owner, ttl):
        holder = self.holders[owner]
        holder.expires = max(holder.expires, self.now + ttl)

    def add_holder(self, owner, mode, fence, expires):
        assert fence > self.last_fence, "a fence did not rise"
        assert self.has_room(mode), f"{owner} was let in beside {list(self.holders)}"
        self.holders[owner], self.last_fence = Holder(mode, fence, expires), fence

    def displaced_by(self, claim):
        """The holders that must go for a lease to be written back. None when one of them outranks it."""
        rivals = sorted(self.holders, key=lambda owner: self.holders[owner].fence)
        if self.has_room(claim.mode):
            return []
        if claim.mode != EXCLUSIVE and self.holders[rivals[0]].mode == claim.mode:
            rivals = rivals[:1]  # a full semaphore
        return rivals if self.holders[rivals[-1]].fence < claim.fence else None

    def admit(self, owner, fence, is_here):
        """Checks one grant to a waiter. `is_here(owner)` says that the script's reply reaches that owner."""
        assert owner in self.queue, f"{owner} was granted a lock that it does not wait for"
        ahead = list(self.queue)[: list(self.queue).index(owner)]
        assert all(self.queue[each].may_be_passed for each in ahead), f"{owner} overtook one of {ahead}"
        waiter = self.queue.pop(owner)
        assert is_here(owner) or self.can_hear(waiter), f"{owner} was granted a lock, and cannot be told"
        self.add_holder(owner, waiter.mode, fence, waiter.lapses)
        return waiter

    def check_nobody_is_kept_waiting(self, is_here):
        for owner, waiter in self.queue.items():
            if (is_here(owner) or self.can_hear(waiter)) and not self.has_room(waiter.mode):
                return
            assert waiter.may_be_passed, f"there is room for {owner}, whose turn it is"
