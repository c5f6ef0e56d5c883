"""Finding the primary through Sentinel.

We ask the Sentinels ourselves: redis-py takes the first answer, even in the middle of a failover.
"""

from typing import NamedTuple

from ..runtime import Steps
from .exchange import Exchange
from .failures import CLOSED, DOWN, Failure
from .node import Node
from .resp import pack
from .topology import Topology

RESPONSIVE_MS = 2400  # Sentinels ping every second
LEADER_GRACE = 0.2  # at first only the Sentinel that leads a failover knows of it, so the slow get a moment


class View(NamedTuple):
    """What one Sentinel believes."""

    epoch: int
    live_replicas: int
    replicas: int
    flags: bytes
    address: tuple[str, int]
    sees_majority: bool  # of the Sentinels that it knows
    source: Node


class SentinelTopology(Topology):
    _epoch: int | None = None
    _has_majority = False  # a minority may be cut off with a primary that the others have replaced

    def confirm_primary(self, node: Node) -> Steps[bool]:
        failure = yield from self.discover()
        return not failure and self._has_majority and node is self.primary

    def _read_map(self) -> Steps[Failure | None]:
        def is_majority(answers: list[View | Failure]) -> bool:
            return sum(isinstance(answer, View) for answer in answers) > len(self.target.sentinels) / 2

        asked = [self._ask(self.node_at(endpoint)) for endpoint in self.target.sentinels]
        answers = yield from self.runtime.race(asked, is_majority, LEADER_GRACE)
        views = [answer for answer in answers if isinstance(answer, View)]
        if self.closed or not views:
            return CLOSED if self.closed else next(each for each in answers if isinstance(each, Failure))
        self.has_answered = True
        best = max(views, key=lambda view: (view.epoch, view.live_replicas))
        latest = [view for view in views if view.epoch == best.epoch]
        self._has_majority = is_majority(answers) and any(view.sees_majority for view in latest)
        if any(b"failover_in_progress" in view.flags for view in latest):
            return Failure(DOWN, "Sentinel is failing over")

        node = self._announced(*best.address, best.source)
        if node is not self.primary:
            if self._epoch is None or best.epoch <= self._epoch:
                # If these replicas are not there, one of them may lead by now.
                node.replicas.expect(best.live_replicas or min(best.replicas, 0 if self._has_majority else 1))
            deposed, self.primary = self.primaries(), node
            self._retire(deposed)
        self._epoch = best.epoch
        return Failure(DOWN, "Sentinel sees the primary as down") if b"_down" in best.flags else None

    def _ask(self, node: Node) -> Steps[View | Failure]:
        service = self.target.service.encode()
        commands = [pack((b"SENTINEL", what, service)) for what in (b"MASTER", b"REPLICAS", b"SENTINELS")]
        replies = yield node.send(Exchange(b"".join(commands), count=3))
        for reply in [replies] if isinstance(replies, Failure) else replies:
            if isinstance(reply, Failure):
                return reply._replace(message=f"Sentinel {node.endpoint}: {reply.message}")
        state, replicas, peers = _fields(replies[0]), replies[1], replies[2]
        return View(
            epoch=int(state[b"config-epoch"]),
            live_replicas=_responsive(replicas),
            replicas=len(replicas),
            flags=state[b"flags"],
            address=(state[b"ip"].decode(), int(state[b"port"])),
            sees_majority=1 + _responsive(peers) > (1 + len(peers)) / 2,
            source=node,
        )


def _fields(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _responsive(servers: list[list[bytes]]) -> int:
    """Not by their flags: a promotion disconnects a replica for a moment, and "down" takes 30 s."""
    return sum(int(_fields(server)[b"last-ok-ping-reply"]) < RESPONSIVE_MS for server in servers)
