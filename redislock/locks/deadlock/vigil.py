"""What goes on in the background while someone who holds a lock waits for another."""

from ...errors import Deadlock
from ...info import Cycle
from ...runtime import Steps, now, sleep
from ...transport import Transport
from .. import records
from ..state import HELD, WAITING, Claim
from . import protocol
from .graph import Graph, Waiting
from .search import cycle_from, explore

FIRST_LOOK = 1.0
EARLY_LOOKS, LOOK_EVERY = 4, 1.0  # the early ones come twice as often
SECOND_LOOK = 0.1
Held = dict[Claim, bool]  # and whether it is sure to be held for as long as its caller waits


class Vigil:
    def __init__(
        self, transport: Transport, claim: Claim, held: Held, is_endless: bool, delay: float
    ) -> None:
        self._transport, self._claim = transport, claim
        self._waiting = Waiting(claim.keys.key, claim.keys.name, claim.owner)
        self._held = {each: is_sure and is_endless and each.is_endless for each, is_sure in held.items()}
        self.cycle: Cycle | None = None  # once this wait is the one to give way
        transport.site.runtime.call_at(now() + delay, self._begin)

    def _begin(self) -> None:
        if self._claim.state == WAITING:
            self._transport.site.runtime.spawn(self._keep())

    def _keep(self) -> Steps[None]:
        looks = 0
        while self._claim.state == WAITING:
            looks, began = looks + 1, now()
            yield from self._tell_holds(is_over=False)
            if any(self._held.values()) and (first := (yield from self._look())):
                yield sleep(SECOND_LOOK)
                if (second := (yield from self._look())) and second[0] == first[0]:
                    self.cycle = second[1]
                    self._claim.wake()
            yield sleep(began + (LOOK_EVERY if looks > EARLY_LOOKS else LOOK_EVERY / 2) - now())
        yield from self._tell_holds(is_over=True)

    def _tell_holds(self, is_over: bool) -> Steps[object]:
        requests = [
            protocol.blocked(claim.keys, claim.owner, self._waiting, is_certain, is_over)
            for claim, is_certain in self._held.items()
            if is_over or claim.state == HELD
        ]
        return self._transport.request_many(requests, 0)

    def _look(self) -> Steps[tuple[set[object], Cycle] | None]:
        """The evidence and the cycle, if this wait is the one to give way."""
        found = yield from explore(self._transport, [self._waiting], for_victim=True)
        knot = (graph := Graph(found, certain=True)).knot(self._waiting)
        if not knot or graph.victim(knot) != self._waiting:
            return None
        return graph.evidence(knot), cycle_from(self._waiting, found, graph, knot)

    def error(self) -> Deadlock:
        assert self.cycle
        lines = [
            f"  {records.who(each.waiter)} waits for {each.name!r}, held by {records.who(each.holder)}"
            for each in self.cycle.waits
        ]
        return Deadlock(
            f"the wait for {self._waiting.name!r} could never end, so it was given up; take locks in the "
            "same order everywhere, or together with lock_all\n" + "\n".join(lines)
        )
