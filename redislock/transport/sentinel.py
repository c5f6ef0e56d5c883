"""Finding the primary through Sentinel.

We ask the Sentinels ourselves: redis-py takes the first answer, even in the middle of a failover.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..runtime import Steps, now
from .exchange import Exchange
from .failures import CLOSED, DOWN, Failure
from .node import Node
from .resp import pack
from .topology import Topology
from .trust.inquiries import FAILOVER_PAUSE, LATELY

RESPONSIVE_MS = 2400  # Sentinels ping every second
LEADER_GRACE = 0.2  # at first only the Sentinel that leads a failover knows of it, so the slow get a moment
_GARBLED = Failure(DOWN, "no Sentinel's answer could be read")
_SILENCE = b"last-ok-ping-reply"  # in ms. A Sentinel that leaves it out vouches for nothing.
_QUESTIONS = b"MASTER", b"REPLICAS", b"SENTINELS", b"GET-MASTER-ADDR-BY-NAME"


class View(NamedTuple):
    """What one Sentinel believes."""

    epoch: int
    address: tuple[str, int]
    flags: bytes
    heard_at: float  # from the primary, by our clock
    replicas: int
    replicas_up: int
    peers: int
    sees_majority: bool  # of the Sentinels that it knows
    source: Node


class SentinelTopology(Topology):
    _epoch: int | None = None
    _views: Sequence[View] = ()  # of the latest reading, as far as they name the present primary

    def vouching(self, node: Node, since: float) -> Steps[int | None]:
        if (yield from self.discover()) or node is not self.primary:
            return None
        views = self._views
        vouchers = [
            view for view in views if view.sees_majority and view.heard_at > max(since, now() - LATELY)
        ]
        # One that we have not heard from may be leading a failover, of which the rest have yet to learn.
        may_be_early = len(views) <= max(view.peers for view in views) and now() < since + FAILOVER_PAUSE
        return (
            None
            if may_be_early or not self._is_majority(vouchers)
            else max(view.replicas_up for view in views)
        )

    def _is_majority(self, answers: Sequence[View | Failure]) -> bool:
        return sum(isinstance(answer, View) for answer in answers) > len(self.target.sentinels) / 2

    def _read_map(self) -> Steps[Failure | None]:
        asked = [self._ask(self.node_at(endpoint)) for endpoint in self.target.sentinels]
        answers = yield from self.runtime.race(asked, self._is_majority, LEADER_GRACE)
        views = [answer for answer in answers if isinstance(answer, View)]
        if self.closed or not views:
            return (
                CLOSED
                if self.closed
                else next((each for each in answers if isinstance(each, Failure)), _GARBLED)
            )
        self.has_answered = True
        best = max(views, key=lambda view: (view.epoch, view.heard_at))
        if self._epoch is not None and best.epoch < self._epoch and not self._is_majority(views):
            return Failure(DOWN, "only Sentinels that have missed a failover answer")
        latest = self._views = [view for view in views if view.epoch == best.epoch]
        if any(b"failover_in_progress" in view.flags for view in latest):
            return Failure(DOWN, "Sentinel is failing over")

        node = self._announced(*best.address, best.source)
        if node is not self.primary:
            # If its replicas are not there, one may lead by now. A minority cannot know which are up.
            has_majority = self._is_majority(views) and any(view.sees_majority for view in latest)
            expected = max(view.replicas_up if has_majority else view.replicas for view in latest)
            node.trust.expect(0 if self._epoch is not None and best.epoch > self._epoch else expected)
            deposed, self.primary = self.primaries(), node
            self._retire(deposed)
        self._epoch = best.epoch
        return Failure(DOWN, "Sentinel sees the primary as down") if b"_down" in best.flags else None

    def _ask(self, node: Node) -> Steps[View | Failure]:
        commands = [pack((b"SENTINEL", what, self.target.service.encode())) for what in _QUESTIONS]
        asked_at, replies = now(), (yield node.send(Exchange(b"".join(commands), count=len(commands))))
        for reply in [replies] if isinstance(replies, Failure) else replies[:3]:
            if isinstance(reply, Failure):
                return reply._replace(message=f"Sentinel {node.endpoint}: {reply.message}")
        state = _fields(replies[0])
        host, port = replies[3] if type(replies[3]) is list and replies[3] else (state[b"ip"], state[b"port"])
        address = host.decode(), int(port)
        replicas, peers = list(map(_fields, replies[1])), list(map(_fields, replies[2]))
        if address != (state[b"ip"].decode(), int(state[b"port"])):
            # It has promoted one, and says "failover_in_progress" until all the others have resynced.
            promoted = [each for each in replicas if (each[b"ip"].decode(), int(each[b"port"])) == address]
            state |= {name: each[name] for each in promoted for name in (b"flags", _SILENCE)}
            replicas = []
        responsive_peers = sum(int(peer[_SILENCE]) < RESPONSIVE_MS for peer in peers)
        return View(
            epoch=int(state[b"config-epoch"]),
            address=address,
            flags=state[b"flags"],
            heard_at=asked_at - float(state.get(_SILENCE, "inf")) / 1000,
            replicas=len(replicas),
            replicas_up=sum(b"s_down" not in replica[b"flags"] for replica in replicas),
            peers=len(peers),
            sees_majority=1 + responsive_peers > (1 + len(peers)) / 2,  # not by flags: "down" takes 30 s
            source=node,
        )


def _fields(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
