"""Which waits are stuck, and which of them should give way. Nothing here asks a server."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...info import Holder, Waiter


class Waiting(NamedTuple):
    """One owner's wait for one lock."""

    key: bytes
    name: str
    owner: bytes


class Link(NamedTuple):
    """A holder that keeps a waiter out, and is itself waiting."""

    holder: Holder
    onward: Waiting
    is_certain: bool  # that hold lasts as long as that wait, which has no timeout


class Blockage(NamedTuple):
    """What keeps one waiter out."""

    waiter: Waiter | None
    place: int  # its arrival
    links: tuple[Link, ...]
    room: float  # how many stuck holders shut it out: 1, a semaphore's limit, or infinity among readers
    writer_ahead: bytes = b""  # then one stuck holder does, for as long as that writer waits
    is_writer_endless: bool = False


class Graph:
    """With `certain`, it has only what cannot end by itself."""

    def __init__(self, blockages: dict[Waiting, Blockage], certain: bool) -> None:
        self._blockages, self.is_certain = blockages, certain
        self._links: dict[Waiting, list[Link]] = {}
        self._room: dict[Waiting, float] = {}
        self._behind: dict[Waiting, list[Waiting]] = defaultdict(list)
        for waiting, each in blockages.items():
            links = [link for link in each.links if link.onward in blockages and link.is_certain >= certain]
            self._links[waiting] = links
            self._room[waiting] = 1 if each.writer_ahead and each.is_writer_endless >= certain else each.room
            for link in links:
                self._behind[link.onward].append(waiting)

    def knot(self, start: Waiting) -> set[Waiting]:
        """The waits that are stuck because of each other, `start` among them; or none."""
        knot = set(self._links)
        while start in knot:
            ahead = _reach(start, lambda each: (link.onward for link in self._links[each]), knot)
            stuck = self._stuck(ahead & _reach(start, self._behind.__getitem__, knot))
            if stuck == knot:
                return knot
            knot = stuck
        return set()

    def _stuck(self, among: set[Waiting]) -> set[Waiting]:
        """Those that stay shut out if all other waits end."""
        stuck, doubtful = set(among), list(among)
        while doubtful:
            each = doubtful.pop()
            holders = {link.holder.token for link in self._links[each] if link.onward in stuck}
            if each in stuck and len(holders) < self._room[each]:
                stuck.remove(each)
                doubtful += self._behind[each]
        return stuck

    def victim(self, knot: set[Waiting]) -> Waiting:
        """The latest arrival whose leaving frees all the rest; failing that, the latest. All agree on it."""
        latest_first = sorted(knot, key=lambda each: (self._blockages[each].place, each), reverse=True)
        return next((each for each in latest_first if not self._stuck(knot - {each})), latest_first[0])

    def evidence(self, knot: set[Waiting]) -> set[object]:
        """No owner is used twice. So if two readings give the same, it all held at once between them."""
        return {
            (each, self._blockages[each].writer_ahead, link.holder.token, link.onward)
            for each in knot
            for link in self._links[each]
            if link.onward in knot
        }

    def shortest_cycle(self, start: Waiting, knot: set[Waiting]) -> list[tuple[Waiting, Link]]:
        came_by: dict[Waiting, tuple[Waiting, Link]] = {}
        for each in (reached := [start]):
            for link in self._links[each]:
                if link.onward in knot and link.onward not in came_by:
                    came_by[link.onward] = each, link
                    reached.append(link.onward)
        cycle = [came_by[start]]
        while cycle[-1][0] != start:
            cycle.append(came_by[cycle[-1][0]])
        return cycle[::-1]


def _reach(
    start: Waiting, beside: Callable[[Waiting], Iterable[Waiting]], within: set[Waiting]
) -> set[Waiting]:
    reached, todo = {start}, [start]
    while todo:
        todo += (new := {each for each in beside(todo.pop()) if each in within} - reached)
        reached |= new
    return reached
