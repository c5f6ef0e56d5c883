"""Gets a request to the right node and its reply back: redirects, script loading, retries, giving up."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from weakref import WeakSet

from ..errors import LockUnavailable
from ..runtime import Source, Steps, T, backoff, now, sleep
from .exchange import Exchange
from .failures import ADVICE, AGAIN, BARRED, CLOSED, CONNECTING, DOUBTED, DOWN, SILENT, Failure
from .node import Node, Shard
from .requests import Request, Script
from .resp import ASKING, PING, Reply, with_source
from .sentinel import SentinelTopology
from .site import Listener, Site
from .timing import STEP
from .topology import Topology
from .trust import DEFAULT_GRACE
from .trust.inquiries import FIRST_VOUCH_WITHIN

MOST_DETOURS = 8  # redirects and reloads in a row, before they count as a failure
FREE_RETRIES = 2
RECONNECT_EVERY = 0.25  # to a node that says it is a replica


class Transport:
    """One Redis deployment. A request is retried `until` some time; with 0, only where that costs no wait."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.topology = (SentinelTopology if site.target.sentinels else Topology)(site)
        self.shard: Callable[[int], Shard | None] = self.topology.node_for
        self._has_worked = False

    def request(
        self, request: Request[T], until: float, connect_by: float = 0, resent: bool = False
    ) -> Steps[T | Failure]:
        """`connect_by` is the caller's own deadline, if it has one. Connecting may take until then."""
        topology, kind, payload = self.topology, request.kind, request.payload
        asked: Node | None = None  # the node that ASK named
        detours = failures = free_retries = logins = waits = 0
        while True:
            node = asked or topology.primary or topology.node_for(request.slot)
            if node:
                # Redis writes first to the client that it added a reply for last, so a PING makes us last.
                lead = ASKING if asked else PING if kind.answer_last else b""
                exchange = Exchange(lead + payload, kind, request.reply_timeout, 0, 1 if lead else 0)
                reply = yield node.send(exchange)
                if node.trust.evictions.latest and kind.grants:
                    reply = _unless_evicted(node, request, reply)
                if type(reply) is not Failure:
                    self._has_worked = True
                    return kind.read(reply, exchange.sent_at, resent)
            else:
                limit = (
                    max(connect_by, now() + (STEP / 3 if failures else STEP))
                    if connect_by > now()
                    else math.inf
                )
                reply = (yield from topology.discover(limit)) or Failure(AGAIN, "no node serves the slot")
                if topology.node_for(request.slot):
                    continue

            resent |= reply.may_have_run
            failure: Failure = (CLOSED if topology.closed else reply)._replace(may_have_run=resent)
            if node and failure.code in (BARRED, DOUBTED) and waits < MOST_DETOURS:
                waits += 1
                if not (objection := (yield from self._await_trust(node, failure, until, connect_by))):
                    continue
                failure = objection._replace(may_have_run=resent)
                if failure.code == BARRED:
                    return failure
            if failure.code == "NOAUTH" and not logins:  # a token has expired; we are logging in again
                logins += 1
                continue
            if not failure.transient or (kind.once and resent):
                return failure
            if node and detours < MOST_DETOURS and failure.code in ("NOSCRIPT", "MOVED", "ASK", AGAIN):
                detours += 1
                if failure.code == "NOSCRIPT" and kind.script:
                    payload = with_source(request.payload, kind.script.sha, kind.script.source)
                elif failure.code != AGAIN:
                    named = topology.redirect(node, failure)
                    asked = named if failure.code == "ASK" else None
                continue

            failures, detours, waits, asked, payload = failures + 1, 0, 0, None, request.payload
            if node:
                self._learn(node, failure)
            # A connection that was dropped while it was idle fails at its next use, which is no outage.
            if reply.code == DOWN and reply.may_have_run and free_retries < FREE_RETRIES:
                free_retries += 1
                continue
            left = self._retry_until(failure, until, connect_by) - now()
            if left <= 0:
                return failure
            yield sleep(min(backoff(failures, request.reply_timeout / 4), left))

    def _await_trust(
        self, node: Node, failure: Failure, until: float, connect_by: float
    ) -> Steps[Failure | None]:
        if failure.code == DOUBTED:
            deadline = min(connect_by, max(until, now() + FIRST_VOUCH_WITHIN)) if connect_by > now() else 0
            is_vouched = yield from node.inquiries.await_vouching(deadline)
            return None if is_vouched else failure
        if node.trust.barred_until == math.inf and (refusal := (yield from node.inquiries.consult_record())):
            return refusal
        ends = node.trust.barred_until
        if ends < math.inf:
            if ends > max(until, connect_by, now() + DEFAULT_GRACE):  # the default is always waited out
                return failure
            yield sleep(ends - now() + 0.001)
        return None

    def _retry_until(self, failure: Failure, until: float, connect_by: float) -> float:
        if failure.code == CONNECTING:
            return max(until, connect_by)
        misdirected = failure.code == "READONLY" and not self.topology.can_move
        if self._has_worked or (self.topology.has_answered and not misdirected):
            return until
        # A client that has never had an answer, or only a replica's, more likely has the wrong address.
        return connect_by if failure.slow else 0

    def _learn(self, node: Node, failure: Failure) -> None:
        if failure.code == "READONLY" and now() > node.reset_at + RECONNECT_EVERY:
            node.reset(failure)  # its name may lead to the new primary by now
        if failure.code != "TRYAGAIN":
            self.topology.suspect(node)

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
        self._has_worked |= len(failed) < len(todo)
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

    def primaries(self) -> Steps[list[tuple["Transport", int]]]:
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
