"""Which node serves a slot: the one server, a cluster's shard, or the primary that Sentinel names."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any, Protocol

from .calls import DOWN, REFUSED, Call, Failure, Word, pack
from .clock import now
from .keys import SLOTS
from .node import Node
from .runtime import Bell, Runtime, Steps, log, race, sleep
from .settings import Endpoint, Target

REFRESH_EVERY = 0.1
CLOSED = Failure(REFUSED, "the client is closed")


class Audience(Protocol):
    """Whoever holds and waits over these connections."""

    channels: list[bytes]  # the client's own comes first

    @property
    def needs_pushes(self) -> bool: ...
    def shard_channel(self, slot: int) -> bytes: ...
    def pushed(self, channel: bytes, message: bytes) -> None: ...
    def deafened(self) -> None:
        """A subscription has ended."""

    def recheck(self, node: Node | None) -> None:
        """Something may have been missed on this node, or with None on any."""


class Topology:
    """A server given by its address. It may turn out to be one node of a cluster."""

    def __init__(self, runtime: Runtime, target: Target, replicas: int | None, audience: Audience) -> None:
        self.runtime, self.target, self.replicas, self.audience = runtime, target, replicas, audience
        self.primary: Node | None = None  # serves every slot, unless this is a cluster
        self.slots: list[Node | None] = []
        self.nodes: dict[str, Node] = {}
        self.has_connected = self.has_answered = False
        self.closed = False
        self._discoverers: list[Bell] | None = None
        self._discovered_at = 0.0
        self._failure: Failure | None = None
        self._suspect: Node | None = None
        self._logged: set[str] = set()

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
            self.nodes[str(endpoint)] = Node(self, endpoint)
        return self.nodes[str(endpoint)]

    def _announced(self, host: str, port: int, by: Node) -> Node:
        address = (by.endpoint.address[0] if host in ("", "?") else host, port)
        return self.node_at(self.target.seeds[0].at(*(self.target.remap or tuple)(address)))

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

    def discover(self) -> Steps[Failure | None]:
        """Reads the map afresh. Callers at the same time share one reading."""
        if self.closed:
            return CLOSED
        bell = Bell()
        self._start_discovery(bell)
        yield bell.until()
        return self._failure

    def _start_discovery(self, *bells: Bell) -> None:
        if self._discoverers is None:
            self._discoverers = list(bells)
            self.runtime.spawn(self._discover())
        else:
            self._discoverers += bells

    def _discover(self) -> Steps[None]:
        try:
            if now() < self._discovered_at + REFRESH_EVERY:
                yield sleep(self._discovered_at + REFRESH_EVERY - now())
            self._failure = CLOSED if self.closed else (yield from self._read_map())
        finally:
            self._discovered_at = now()
            bells, self._discoverers = self._discoverers or [], None
            for bell in bells:
                bell.ring()

    def confirm_primary(self, node: Node) -> Steps[bool]:
        """Whether most of the cluster's primaries say that this node leads. A lone one has nobody to ask."""
        slot, others = self.slot_on(node), [each for each in self.primaries() if each is not node]
        votes = 1
        if slot is not None:
            asked = [ask(other, b"CLUSTER", b"SLOTS") for other in others]
            for call in (yield from race(self.runtime, asked, lambda _: False)):
                for first, last, (host, port, *_), *_ in (
                    [] if isinstance(call.reply, Failure) else call.reply
                ):
                    if first <= slot <= last:
                        if self._announced((host or b"").decode(), port, call.node) is not node:
                            return False
                        votes += 1
        return node in self.primaries() and votes > (len(others) + 1) / 2

    def _read_map(self) -> Steps[Failure | None]:
        known = dict.fromkeys([*map(self.node_at, self.target.seeds), *self.nodes.values()])
        others = [node for node in known if node is not self._suspect] or list(known)
        asked = [ask(node, b"CLUSTER", b"SLOTS") for node in random.sample(others, min(3, len(others)))]
        answers = yield from race(
            self.runtime, asked, lambda so_far: any(type(c.reply) is list for c in so_far)
        )
        answer = next((call for call in answers if type(call.reply) is list), answers[0])
        if self.closed:
            return CLOSED
        self.has_answered |= not isinstance(answer.reply, Failure) or answer.reply.code.isupper()
        if not isinstance(answer.reply, Failure):
            return self._use_slots(answer.reply, answer.node)
        if not answer.reply.unsupported or self.slots:
            return answer.reply
        self.primary = answer.node
        return None

    def _use_slots(self, ranges: list[Any], source: Node) -> Failure | None:
        slots: list[Node | None] = [None] * SLOTS
        members = set()
        for first, last, *servers in ranges:
            nodes = [self._announced((host or b"").decode(), port, source) for host, port, *_ in servers]
            slots[first : last + 1] = [nodes[0]] * (last + 1 - first)
            members.update(nodes)
            if not self.slots:
                nodes[0].replicas.expect(len(nodes) - 1)  # if they are not there, one of them may lead by now
        if not members:
            return Failure("CLUSTERDOWN", "the cluster serves no slots")
        deposed = set(self.primaries()) - set(slots)
        self.primary, self.slots = None, slots
        self._retire((set(self.nodes.values()) - members) | deposed, replace=members)
        return None

    def _retire(self, nodes: Iterable[Node], replace: Iterable[Node] = ()) -> None:
        was_listening = False
        for node in list(nodes):
            was_listening |= not node.listener.dormant
            del self.nodes[str(node.endpoint)]
            if node in replace:  # still worth asking for the map
                self.node_at(node.endpoint)
            node.close(Failure(DOWN, "it is no longer the primary"))
        if was_listening:
            self.audience.recheck(None)

    def log_once(self, command: str, failure: Failure, consequence: str) -> None:
        if command not in self._logged:
            self._logged.add(command)
            log.warning("%s refuses %s, so %s (%s)", self.target, command, consequence, failure.message)

    def close(self) -> None:
        self.closed = True
        nodes = list(self.nodes.values())
        self.primary, self.slots, self.nodes = None, [], {}
        for node in nodes:
            node.close(CLOSED)


def ask(node: Node, *command: Word) -> Steps[Call]:
    """One try of one command on one node."""
    call = Call(pack(command)).to(node)
    yield call
    return call
