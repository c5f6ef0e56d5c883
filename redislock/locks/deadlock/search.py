"""Follows waits from lock to lock. A lock that cannot be read counts as no obstacle: a miss is no harm."""

from collections.abc import Sequence

from ...info import Cycle, Wait
from ...runtime import Steps
from ...transport import Transport
from ..keys import LockKeys, prefix_of
from . import protocol
from .graph import Blockage, Graph, Waiting

MOST_WAITS = 10_000


def read(transport: Transport, waits: Sequence[Waiting]) -> Steps[dict[Waiting, Blockage]]:
    replies = yield from transport.request_many([protocol.blockers(each) for each in waits], 0)
    return {each: reply for each, reply in zip(waits, replies, strict=True) if isinstance(reply, Blockage)}


def explore(
    transport: Transport, starts: list[Waiting], for_victim: bool = False
) -> Steps[dict[Waiting, Blockage]]:
    """`for_victim`: it gives up once the one start cannot be that, so that few walk all of a long cycle."""
    found: dict[Waiting, Blockage] = {}
    seen, level = set(starts), starts
    while level and len(seen) <= MOST_WAITS:
        found |= (blockages := (yield from read(transport, level)))
        # While there has been no fork, every cycle through the start runs through this wait too.
        if for_victim and any(each.place > found[starts[0]].place for each in blockages.values()):
            return {}
        onward = {link.onward for each in blockages.values() for link in each.links}
        for_victim &= len(onward) == 1  # a way back to a wait that has been seen is a fork too
        level = list(onward - seen)
        seen.update(level)
    return found


def cycle_from(start: Waiting, found: dict[Waiting, Blockage], graph: Graph, knot: set[Waiting]) -> Cycle:
    """What lies under another prefix, as a cache's key does, is named with that prefix."""
    home, waits = prefix_of(start.key, start.name), []
    for each, link in graph.shortest_cycle(start, knot):
        prefix, waiter = prefix_of(each.key, each.name), found[each].waiter
        assert waiter
        waits.append(Wait(each.name if prefix == home else prefix + each.name, waiter, link.holder))
    return Cycle(tuple(waits), graph.is_certain)


def cycles_through(transport: Transport, locks: Sequence[LockKeys]) -> Steps[dict[str, Cycle]]:
    """For an operator: also those that a timeout or a release could end."""
    found = yield from explore(transport, [Waiting(keys.key, keys.name, b"") for keys in locks])
    cycles, wanted = dict[str, Cycle](), {keys.key for keys in locks}
    for graph in (Graph(found, certain=True), Graph(found, certain=False)):
        knots: dict[Waiting, set[Waiting]] = {}
        for each in found:
            is_wanted = each.owner and each.key in wanted and each.name not in cycles
            if is_wanted and (knot := knots.get(each) or graph.knot(each)):
                knots |= {} if each in knots else dict.fromkeys(knot, knot)
                cycles[each.name] = cycle_from(each, found, graph, knot)
    return cycles
