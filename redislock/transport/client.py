"""Gets a request to the right node and its reply back: redirects, script loading, retries, giving up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from weakref import WeakSet

from ..errors import LockUnavailable
from ..runtime import Source, Steps, T, now
from .exchange import Exchange
from .failures import ADVICE, AGAIN, DOUBTED, SILENT, Failure
from .node import Node, Shard
from .requests import Request, Script
from .resp import ASKING, PING, Reply, with_source
from .retries import Retries
from .sentinel import SentinelTopology
from .site import Listener, Site
from .topology import Topology


class Transport:
    """One Redis deployment. A request is retried `until` some time; with 0, only where that costs no wait."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.topology = (SentinelTopology if site.target.sentinels else Topology)(site)
        self.shard: Callable[[int], Shard | None] = self.topology.node_for

    def request(
        self, request: Request[T], until: float, connect_by: float = 0, resent: bool = False
    ) -> Steps[T | Failure]:
        """`connect_by` is the caller's own deadline, if it has one. Connecting may take until then."""
        topology, kind, payload = self.topology, request.kind, request.payload
        asked: Node | None = None
        retries: Retries[T] | None = None
        while True:
            if node := asked or topology.primary or topology.node_for(request.slot):
                if asked or kind.answer_last:
                    # Redis writes first to the client that it added a reply for last, so we send a PING.
                    exchange = Exchange(
                        (ASKING if asked else PING) + payload, kind, request.reply_timeout, skip=1
                    )
                else:
                    exchange = Exchange(payload, kind, request.reply_timeout)
                reply = yield node.send(exchange)
                if kind.grants and node.trust.evictions.latest:
                    reply = _unless_evicted(node, request, reply)
                if type(reply) is not Failure:
                    topology.has_worked = True
                    return kind.read(reply, exchange.sent_at, resent)
            retries = retries or Retries(topology, request, until, connect_by, resent)
            if failure := (yield from retries.after(node, reply) if node else retries.without_node()):
                return failure
            payload, asked, resent = retries.payload, retries.asked, retries.resent

    def request_many(
        self,
        requests: Sequence[Request[T]],
        until: float,
        connect_by: float = 0,
        is_urgent: Callable[[T | Failure], bool] | None = None,
    ) -> Steps[list[T | Failure]]:
        """Requests of one kind, in one round trip per node if all goes well. The replies are in order.

        A reply that `is_urgent` is not kept back while others wait to be vouched for: those stay DOUBTED.
        """
        if len(requests) == 1:
            return [(yield from self.request(requests[0], until, connect_by))]
        replies: list[T | Failure] = [Failure(AGAIN, "not sent")] * len(requests)
        todo, node_for = list(range(len(requests))), self.topology.node_for
        while todo:
            last = replies[todo[0]]
            if len(todo) > 1 and not _has_code(last, "ASK"):  # it would be again
                todo = yield from self._pipeline(requests, todo, replies)
                # After a restart. One that went alone could wait to be vouched for until the grace had ended.
                if len(todo) > 1 and any(_has_code(replies[index], "NOSCRIPT") for index in todo):
                    unloaded = [index for index in todo if _has_code(replies[index], "NOSCRIPT")]
                    yield from self._pipeline(requests, unloaded, replies)
                    todo = [index for index in todo if type(replies[index]) is Failure]
            only_doubted = all(_has_code(replies[index], DOUBTED) for index in todo)
            if not todo or (only_doubted and is_urgent and any(map(is_urgent, replies))):
                break
            # One goes alone and sorts out what is wrong, which is most often wrong for the rest too.
            first = todo.pop(0)
            reply = last = replies[first]
            if not (_has_code(last, SILENT) and now() >= until):  # it has had its time
                reply = replies[first] = yield from self.request(
                    requests[first], until, connect_by, _resent(last)
                )
            if isinstance(reply, Failure):
                slot = requests[first].slot
                node = None if reply.code == "TRYAGAIN" else node_for(slot)
                for index in todo:
                    if requests[index].slot == slot or node_for(requests[index].slot) is node:
                        replies[index] = reply
                todo = [index for index in todo if replies[index] is not reply]
        return replies

    def _pipeline(
        self, requests: Sequence[Request[T]], todo: list[int], replies: list[T | Failure]
    ) -> Steps[list[int]]:
        """One try of each. Fills in `replies`, and returns the indexes that failed."""
        by_node: dict[Node | None, list[int]] = defaultdict(list)
        for index in todo:
            by_node[self.topology.primary or self.topology.node_for(requests[index].slot)].append(index)
        failed, batches = by_node.pop(None, []), []
        kind, timeout = requests[0].kind, min([request.reply_timeout for request in requests])
        for node, indexes in by_node.items():
            assert node
            payload = b"".join([requests[index].payload for index in indexes])
            if kind.script and _has_code(replies[indexes[0]], "NOSCRIPT"):  # the first loads it for the rest
                payload = with_source(payload, kind.script.sha, kind.script.source)
            batches.append(
                (node, exchange := node.send(Exchange(payload, kind, timeout, len(indexes))), indexes)
            )
            if len(batches) > 1 and exchange.source:  # the first goes out as we wait for it
                exchange.source.flush()
        for node, exchange, indexes in batches:
            answers = yield exchange
            for index, reply in zip(indexes, answers if type(answers) is list else [answers] * len(indexes)):  # noqa: B905
                resent = _resent(replies[index])
                if kind.grants and node.trust.evictions.latest:
                    reply = _unless_evicted(node, requests[index], reply)
                if type(reply) is Failure:
                    replies[index] = reply.after_sending() if resent else reply
                    failed.append(index)
                else:
                    replies[index] = kind.read(reply, exchange.sent_at, resent)
        self.topology.has_worked |= len(failed) < len(todo)
        return failed

    def send(self, request: Request[T], then: Callable[[T | Failure], object]) -> None:
        """Without waiting. `then` gets the reply."""

        def steps() -> Steps[None]:
            then((yield from self.request(request, 0)))

        self.site.runtime.spawn(steps())

    def post(self, request: Request[T], then: Callable[[T | Failure], object]) -> Source | None:
        """One try, which nobody waits for. It goes out when its source is told to.

        `then` may run in any caller's thread, and twice, so it must be as small as `Wakeup.set`.
        """

        def finished() -> None:
            reply = exchange.result
            then(reply if type(reply) is Failure else request.kind.read(reply, exchange.sent_at, False))
            exchange.waiter = None

        if not (node := self.topology.primary or self.topology.node_for(request.slot)):
            then(Failure(AGAIN, "no node serves the slot"))
            return None
        exchange = Exchange(request.payload, request.kind, request.reply_timeout)
        exchange.waiter, exchange.is_posted = finished, True
        return node.post(exchange).source

    def subscribe(self, channel: bytes, listener: Listener) -> None:
        """On every node that pushes to us, now or later. The listener is held weakly."""
        if channel not in self.site.listeners:
            self.site.listeners[channel] = WeakSet()
            for node in list(self.topology.nodes.values()):
                node.subscriber.send(b"SUBSCRIBE", channel)
        self.site.listeners[channel].add(listener)

    def unsubscribe(self, channel: bytes) -> None:
        del self.site.listeners[channel]
        for node in list(self.topology.nodes.values()):
            node.subscriber.send(b"UNSUBSCRIBE", channel)

    def drain(self, slots: Iterable[int]) -> Steps[None]:
        """Waits until nothing that has been sent to these slots can be overtaken by what is sent next."""
        for node in filter(None, {self.topology.node_for(slot) for slot in slots}):
            yield from node.drain()

    def primaries(self) -> Steps[list[tuple[Transport, int]]]:
        """Each as this transport, and a slot that leads to it."""
        if self.topology.is_stale and (failure := (yield from self.topology.discover())):
            raise self.unavailable("find the servers", failure)
        return [(self, node.any_slot() or 0) for node in self.topology.primaries()]

    def tick(self, lateness: float) -> None:
        """Its owner calls this every second."""
        for channel in [channel for channel, listeners in self.site.listeners.items() if not listeners]:
            self.unsubscribe(channel)
        for listener in [each for listeners in self.site.listeners.values() for each in listeners]:
            listener.tick()
        for node in list(self.topology.nodes.values()):
            node.tick(lateness)

    def recover(self) -> None:
        for node in self.topology.nodes.values():
            for pool in node.pools:
                pool.check_soon()

    def unavailable(self, doing: str, failure: Failure, script: Script | None = None) -> LockUnavailable:
        return unavailable(f"{doing} on {self.site.target}", failure, script)


def unavailable(doing: str, failure: Failure, script: Script | None) -> LockUnavailable:
    cause, advice = failure.message.rstrip("."), ADVICE.get(failure.code)
    if script and failure.unsupported and (command := script.command_behind(cause)):
        cause, advice = f"{command} was refused: {cause}", ADVICE["NOPERM"]
    error = LockUnavailable(f"cannot {doing}: {cause}" + (f"; {advice}" if advice else ""))
    error.__cause__, error._may_pass = failure.cause, failure.may_pass
    return error


def _unless_evicted(node: Node, request: Request[T], reply: Reply) -> Reply:
    is_grant = request.kind.needs_replicas and request.kind.needs_replicas(reply) and request.lasts
    return (is_grant and node.trust.evictions.objection(request.lasts, now())) or reply


def _has_code(reply: object, code: str) -> bool:
    return type(reply) is Failure and reply.code == code


def _resent(reply: object) -> bool:
    return type(reply) is Failure and reply.may_have_run
