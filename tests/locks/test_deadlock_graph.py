"""The graph's verdicts against a simulation, with no server."""

import random

from redislock import Holder
from redislock.locks.deadlock.graph import Blockage, Graph, Link, Waiting


def random_waits(chance):
    waits = [Waiting(b"", "", b"%d" % number) for number in range(chance.randint(2, 6))]

    def link(onward):
        return Link(Holder(onward.owner.decode(), *[None] * 6, "shared"), onward, chance.random() < 0.85)

    return {
        each: Blockage(
            None, chance.randint(1, 4), (*map(link, chance.sample(waits, chance.randint(0, 2))),), room
        )
        for each in waits
        for room in [chance.choice([1, 1, 1, 2])]
    }


def left_stuck(waits, gone=()):
    """Lets each go on as soon as too few of its holders are still waiting."""
    left = set(waits) - set(gone)
    while free := {
        each
        for each in left
        if sum(link.is_certain and link.onward in left for link in waits[each].links) < waits[each].room
    }:
        left -= free
    return left


def test_every_knot_is_truly_stuck_and_victims_end_all_that_is():
    chance, knots_seen = random.Random(1), 0
    for _ in range(3000):
        waits = random_waits(chance)
        while stuck := left_stuck(waits):
            graph = Graph(waits, certain=True)
            knots = {each: knot for each in waits if (knot := graph.knot(each))}
            assert knots, "a deadlock was missed"
            for each, knot in knots.items():
                assert knot <= stuck and all(knots[member] == knot for member in knot)
                assert graph.shortest_cycle(each, knot)[-1][1].onward == each
            knots_seen += 1
            del waits[graph.victim(knot)]
        assert not any(map(Graph(waits, certain=True).knot, waits)), "a false alarm"
    assert knots_seen > 1000
