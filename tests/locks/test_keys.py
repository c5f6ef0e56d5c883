"""Where a name lives."""

from redislock.locks.keys import Keyspace
from redislock.transport import SLOTS, slot_of


def test_each_slots_tag_is_the_smallest_number_that_hashes_to_it():
    smallest = {slot_of(b"%d" % number): number for number in range(110_000, -1, -1)}
    assert [Keyspace("").stem(slot) for slot in range(SLOTS)] == [
        b"~rl{%d}" % smallest[slot] for slot in range(SLOTS)
    ]
