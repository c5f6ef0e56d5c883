"""Which node serves a slot: the one server, a cluster's shard, or the primary that Sentinel names."""

import inspect
import math
import random
from collections.abc import Iterable

from ..runtime import Steps, Wakeup, now, sleep
from . import cluster
from .endpoints import Endpoint
from .exchange import Exchange
from .failures import CLOSED, CONNECTING, DOWN, LOCAL, Failure
from .node import Node
from .requests import SLOTS
from .resp import ASKING, PING, Reply
from .site import Site

REFRESH_EVERY = 0.1


class Topology:
    """A server given by its address. It may turn out to be one node of a cluster."""

    def __init__(self, site: Site) -> None:
        self.site, self.runtime, self.target = site, site.runtime, site.target
        self.primary: Node | None = None  # serves every slot, unless this is a cluster
        self.slots: list[Node | None] = []
        self.nodes: dict[str, Node] = {}
        self.has_answered = self.has_worked = self.closed = False
        self._discoverers: list[Wakeup] = []
        self._discovery: Steps[None] | None = None
        self._discovered_at = 0.0
        self._suspect: Node | None = None

    @property
    def can_move(self) -> bool:
        """Whether someone can tell us of a new primary."""
        return bool(self.slots or self.target.sentinels)

    @property
    def is_stale(self) -> bool:
        """Whether reading the map again could show other primaries."""
        return not self.primaries() or (self.can_move and now() > self._discovered_at + REFRESH_EVERY)

    def node_for(self, slot: int) -> Node | None:
        return self.primary or (self.slots[slot] if self.slots else None)

    def primaries(self) -> list[Node]:
        return [self.primary] if self.primary else [node for node in dict.fromkeys(self.slots) if node]

    def slot_on(self, node: Node) -> int | None:
        return self.slots.index(node) if node in self.slots else None

    def node_at(self, endpoint: Endpoint) -> Node:
        if str(endpoint) not in self.nodes:
            self.nodes[str(endpoint)] = Node(self.site, self, endpoint)
        return self.nodes[str(endpoint)]

    def _announced(self, host: str, port: int, by: Node) -> Node:
        address = (by.endpoint.address[0] if host in ("", "?") else host, port)
        return self.node_at(
            self.target.seeds[0].at(*(self.target.remap(address) if self.target.remap else address))
        )

    def redirect(self, source: Node, failure: Failure) -> Node:
        """The node that MOVED or ASK names. MOVED also changes the map."""
        _, slot, address = failure.message.split(" ", 2)
        host, _, port = address.rpartition(":")
        node = self._announced(host, int(port), source)
        if failure.code == "MOVED" and self.node_for(int(slot)) is not node:
            self.slots = self.slots or [source] * SLOTS
            self.primary, self.slots[int(slot)] = None, node
            self.suspect(source)
        return node

    def suspect(self, node: Node) -> None:
        """This node has failed us: find out, in the background, whether its work has moved."""
        if self.can_move:
            self._suspect = node
            self._start_discovery()

    def discover(self, deadline: float = math.inf) -> Steps[Failure | None]:
        """Reads the map afresh. Callers at the same time share one reading."""
        if self.closed:
            return CLOSED
        self._discoverers.append(done := Wakeup())
        done.result = Failure(CONNECTING, "no connection in time")
        self._start_discovery()
        failure: Failure | None = yield done.until(deadline)
        return failure

    def _start_discovery(self) -> None:
        if not self._discovery or inspect.getgeneratorstate(self._discovery) == inspect.GEN_CLOSED:
            self.runtime.spawn(discovery := self._discover())
            self._discovery = discovery

    def _discover(self) -> Steps[None]:
        failure: Failure | None = Failure(LOCAL, "reading the map of servers failed")
        try:
            if now() < self._discovered_at + REFRESH_EVERY:
                yield sleep(self._discovered_at + REFRESH_EVERY - now())
            failure = CLOSED if self.closed else (yield from self._read_map())
        finally:
            self._discovered_at = now()
            for wakeup in self._discoverers:
                wakeup.result = failure
                wakeup.set()
            self._discoverers = []

    def vouching(self, node: Node, since: float) -> Steps[int | None]:
        slot, others = self.slot_on(node), [each for each in self.primaries() if each is not node]
        replicas_up = (
            None if slot is None else (yield from cluster.vouching(node, slot, others, since, self._located))
        )
        if replicas_up is None:
            self.suspect(node)
        return replicas_up

    def _located(self, entry: Reply, by: Node) -> Node:
        """The node of an entry of CLUSTER SLOTS."""
        return self._announced((entry[0] or b"").decode(), entry[1], by)

    def _read_map(self) -> Steps[Failure | None]:
        known = dict.fromkeys([*map(self.node_at, self.target.seeds), *self.nodes.values()])
        others = [node for node in known if node is not self._suspect] or list(known)
        asked = [_ask_for_slots(node) for node in random.sample(others, min(3, len(others)))]
        answers = yield from self.runtime.race(asked, lambda so_far: any(type(r) is list for _, r in so_far))
        source, reply = next((answer for answer in answers if type(answer[1]) is list), answers[0])
        if self.closed:
            return CLOSED
        self.has_answered |= not isinstance(reply, Failure) or reply.code.isupper()
        if isinstance(reply, Failure):
            if not reply.unsupported or self.slots:
                return reply
        elif not (refusal := None if self.slots else (yield from self._refusal_to_be_a_node(source, reply))):
            return CLOSED if self.closed else self._use_slots(reply, source)
        elif refusal.code != "ERR":
            return refusal
        self.primary = source
        return None

    def _refusal_to_be_a_node(self, source: Node, ranges: list[Reply]) -> Steps[Failure | None]:
        """A proxy may pass on its cluster's map, yet must not be bypassed. It has no ASKING."""
        announced = {
            ((host or b"").decode(), port) for _, _, *servers in ranges for host, port, *_ in servers
        }
        if source.endpoint.address in announced:
            return None
        replies = yield source.send(Exchange(ASKING + PING, count=2))
        reply = replies[0] if type(replies) is list else replies
        return reply if isinstance(reply, Failure) and reply.code != "NOPERM" else None

    def _use_slots(self, ranges: list[Reply], source: Node) -> Failure | None:
        slots: list[Node | None] = [None] * SLOTS
        members = set()
        for first, last, *servers in ranges:
            nodes = [self._located(entry, source) for entry in servers]
            slots[first : last + 1] = [nodes[0]] * (last + 1 - first)
            members.update(nodes)
            # If its replicas are not there, one of them may lead by now.
            nodes[0].trust.expect(0 if self.slots else len(nodes) - 1)
        if not members:
            return Failure("CLUSTERDOWN", "the cluster serves no slots")
        deposed = set(self.primaries()) - set(slots)
        self.primary, self.slots = None, slots
        self._retire((set(self.nodes.values()) - members) | deposed, replace=members)
        return None

    def _retire(self, nodes: Iterable[Node], replace: Iterable[Node] = ()) -> None:
        was_listening = False
        for node in list(nodes):
            was_listening |= not node.subscriber.dormant
            del self.nodes[str(node.endpoint)]
            if node in replace:  # still worth asking for the map
                self.node_at(node.endpoint)
            node.close(Failure(DOWN, "it is no longer the primary"))
        if was_listening:
            self.site.owner.recheck(lambda _slot: True)

    def close(self) -> None:
        self.closed = True
        nodes = list(self.nodes.values())
        self.primary, self.slots, self.nodes = None, [], {}
        for node in nodes:
            node.close(CLOSED)


def _ask_for_slots(node: Node) -> Steps[tuple[Node, Reply]]:
    return node, (yield from node.ask(b"CLUSTER", b"SLOTS"))
