"""Gets a call to the right node and an answer back: redirects, script loading, retries, giving up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..errors import LockUnavailable
from .calls import AGAIN, DOWN, PING, SILENT, UNCONFIRMED, Call, Failure, pack
from .clock import now
from .node import Node
from .runtime import Runtime, Steps, backoff, sleep
from .scripts import Script
from .sentinel import SentinelTopology
from .settings import Target
from .topology import CLOSED, Audience, Topology

_ASKING = pack((b"ASKING",))
MOST_DETOURS = 8  # redirects and reloads in a row, before they count as a failure
RECONNECT_EVERY = 0.25  # to a node that says it is a replica
_ADVICE = {
    "NOPERM": "see the ACL line in redislock's deployment page",
    "OOM": "free some memory or raise maxmemory",
    "READONLY": "connect to the primary, not to a replica",
    UNCONFIRMED: "check its replicas",
    DOWN: "check the address, and that Redis is running",
    SILENT: "check the network, and Redis's load",
}


class Router:
    def __init__(self, runtime: Runtime, target: Target, replicas: int | None, audience: Audience) -> None:
        kind = SentinelTopology if target.sentinels else Topology
        self.topology = kind(runtime, target, replicas, audience)
        self.topologies = [self.topology]
        self.has_worked = False

    def request(self, call: Call, until: float, once: bool = False) -> Steps[Any]:
        """The call's reply, or the Failure that stood at `until`. With `once`, it never runs twice."""
        topology, payload, skip = self.topology, call.payload, call.skip
        asked: Node | None = None
        detours = failures = 0
        while True:
            node = asked or topology.primary or topology.node_for(call.slot)
            if node:
                call.node, call.doubt = node, None
                yield call
                reply = call.reply
                if call.doubt and _is_grant(reply):
                    reply, call.resent = call.doubt, True
                elif type(reply) is not Failure:
                    self.has_worked = True
                    return reply
            else:
                reply = (yield from topology.discover()) or Failure(AGAIN, "no node serves the slot")
                if topology.node_for(call.slot):
                    continue

            failure: Failure = reply
            call.resent |= failure.may_have_run
            if topology.closed or not failure.transient or (once and call.resent):
                return CLOSED if topology.closed else failure
            if node and detours < MOST_DETOURS and failure.code in ("NOSCRIPT", "MOVED", "ASK", AGAIN):
                detours += 1
                call.payload, call.skip = payload, skip
                asked = self._detour(call, failure, asked)
                continue

            failures, detours, asked = failures + 1, 0, None
            call.payload, call.skip = payload, skip
            if node:
                self._learn(node, failure)
            # A connection that was closed while idle fails at its next use, so that gets one free retry.
            if failures == 1 and node and failure.code == DOWN:
                continue
            # A client that has never had an answer, or only a replica's, more likely has the wrong address.
            misdirected = failure.code == "READONLY" and not topology.can_move
            if now() >= until or not (self.has_worked or (topology.has_answered and not misdirected)):
                return failure
            yield sleep(min(backoff(failures, call.patience / 4), until - now()))

    def _detour(self, call: Call, failure: Failure, asked: Node | None) -> Node | None:
        """Readies a call to be sent again at once. Returns the node that ASK named, while that stands."""
        if failure.code == "NOSCRIPT" and call.script:
            call.payload = call.script.with_source(call.payload)
        elif failure.code in ("MOVED", "ASK"):
            node = self.topology.redirect(call.node, failure)
            asked = node if failure.code == "ASK" else None
        if asked:  # ASKING covers only the next command
            call.payload, call.skip = _ASKING + call.payload.removeprefix(PING), 1
        return asked

    def _learn(self, node: Node, failure: Failure) -> None:
        if failure.code == "READONLY" and now() > node.reset_at + RECONNECT_EVERY:
            node.reset(failure)  # its name may lead to the new primary by now
        if failure.code != "TRYAGAIN":
            self.topology.suspect(node)

    def request_all(
        self,
        script: Script | None,
        commands: Sequence[tuple[int, bytes]],
        until: float,
        patience: float,
        durable: bool = False,
    ) -> Steps[tuple[list[Any], bool]]:
        """As `request` for many (slot, payload) pairs, in one round trip per node if all goes well.

        Returns the replies in order, and whether any may have run twice.
        """
        replies: list[Any] = [None] * len(commands)
        todo = list(range(len(commands)))
        resent = False
        while todo:
            # A key that ASK has sent elsewhere would only be sent there again.
            if len(todo) > 1 and not (replies[todo[0]] and replies[todo[0]].code == "ASK"):
                todo = yield from self._pipeline(script, commands, todo, replies, patience, durable)
                resent = resent or any(replies[index] and replies[index].may_have_run for index in todo)
            if not todo:
                break
            # One goes alone and sorts out what is wrong, which is most often wrong for the rest too.
            first = todo.pop(0)
            slot, payload = commands[first]
            call = Call(payload, slot, script, patience, durable)
            replies[first] = yield from self.request(call, until)
            resent |= call.resent
            if isinstance(replies[first], Failure):
                node = None if replies[first].code == "TRYAGAIN" else self.topology.node_for(slot)
                for index in todo:
                    if commands[index][0] == slot or self.topology.node_for(commands[index][0]) is node:
                        replies[index] = replies[first]
                todo = [index for index in todo if replies[index] is not replies[first]]
        return replies, resent

    def _pipeline(
        self,
        script: Script | None,
        commands: Sequence[tuple[int, bytes]],
        todo: list[int],
        replies: list[Any],
        patience: float,
        durable: bool,
    ) -> Steps[list[int]]:
        """One try of each command. Fills in `replies`, and returns the indexes that failed."""
        by_node: dict[Node | None, list[int]] = defaultdict(list)
        if self.topology.primary:
            by_node[self.topology.primary] = todo
        else:
            for index in todo:
                by_node[self.topology.node_for(commands[index][0])].append(index)
        failed = by_node.pop(None, [])
        batches = []
        for node, indexes in by_node.items():
            assert node
            payload = b"".join([commands[index][1] for index in indexes])
            call = Call(payload, 0, script, patience, durable, len(indexes)).to(node)
            batches.append((call, indexes))
            if len(by_node) > 1:
                node.link_for(call).submit(call)
        for call, indexes in batches:
            if call.pending or len(batches) == 1:
                yield call
            answers = [call.reply] * len(indexes) if isinstance(call.reply, Failure) else call.reply
            for index, reply in zip(indexes, answers, strict=True):
                if call.doubt and _is_grant(reply):
                    reply = call.doubt
                replies[index] = reply
                if type(reply) is Failure:
                    failed.append(index)
        self.has_worked |= len(failed) < len(todo)
        return failed

    def primaries(self) -> Steps[list[tuple[Router, Node]]]:
        if self.topology.is_stale and (failure := (yield from self.topology.discover())):
            raise self.unavailable("find the servers", failure)
        return [(self, node) for node in self.topology.primaries()]

    def drain(self, slots: Sequence[int]) -> Steps[None]:
        """Waits out the calls under way on other links, so that what is sent next cannot overtake them."""
        for node in filter(None, {self.topology.node_for(slot) for slot in slots}):
            busy = node.busy_links()
            for link in [] if busy == node.links and len(busy) == 1 else busy:
                if link.queue or link.flight:  # else it has finished meanwhile, or its node was closed
                    barrier = Call(PING).to(node)
                    barrier.link = link
                    yield barrier

    def place(self) -> str:
        return str(self.topology.target)

    def unavailable(self, doing: str, failure: Failure, script: Script | None = None) -> LockUnavailable:
        cause, advice = failure.message.rstrip("."), _ADVICE.get(failure.code)
        if script and failure.unsupported and (command := script.command_behind(cause)):
            cause, advice = f"{command} was refused: {cause}", _ADVICE["NOPERM"]
        message = f"cannot {doing} on {self.place()}: {cause}"
        return LockUnavailable(f"{message}; {advice}" if advice else message)


def _is_grant(reply: object) -> bool:
    """Or a renewal: the replies that count only once the replicas have the write."""
    return type(reply) is int and reply > 0
