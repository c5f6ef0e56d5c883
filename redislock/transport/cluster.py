"""Whether most of a cluster's primaries have lately heard from one of them."""

from collections.abc import Callable
from typing import NamedTuple

from ..runtime import Steps, now
from .exchange import Exchange
from .failures import Failure
from .node import Node
from .resp import Reply, pack
from .subscriber import ECHO
from .trust.inquiries import FAILOVER_PAUSE, LATELY

_QUESTIONS = pack((b"CLUSTER", b"SLOTS")) + pack((b"CLUSTER", b"NODES")) + pack((b"TIME",))
OVERDUE_MS = 1000  # a ping


class Opinion(NamedTuple):
    is_primary: bool
    vouches: bool
    replicas_up: int


def vouching(
    node: Node, slot: int, others: list[Node], since: float, locate: Callable[[Reply, Node], Node]
) -> Steps[int | None]:
    """How many replicas a majority sees, or None without one. No failover happens without a majority."""

    def ask(other: Node) -> Steps[Opinion | None]:
        asked_at = now()
        replies = yield other.send(Exchange(_QUESTIONS, count=3))
        if isinstance(replies, Failure) or isinstance(replies[0], Failure):
            return None
        ranges, nodes, time = replies
        for first, last, primary, *replicas in ranges:
            if first <= slot <= last and locate(primary, other) is node:
                if isinstance(refusal := nodes if isinstance(nodes, Failure) else time, Failure):
                    node.site.log_once(
                        "CLUSTER NODES", refusal, "a failover during a partition can lose a lock"
                    )
                    return Opinion(True, asked_at > since + FAILOVER_PAUSE, len(replicas))
                quiet_for = _quiet_for(nodes, primary[2], int(time[0]) * 1000 + int(time[1]) // 1000)
                has_heard = quiet_for is not None and asked_at - quiet_for > since
                if quiet_for is not None and other.subscriber.address and can_echo:
                    has_heard = other.subscriber.echoes.get(slot, 0) > max(since, asked_at - LATELY)
                return Opinion(True, has_heard, len(replicas))
        return Opinion(False, False, 0)

    def is_majority(opinions: list[Opinion | None]) -> bool:
        return 1 + sum(each.vouches for each in opinions if each) > (1 + len(others)) / 2  # with its own vote

    # Nodes ping each other only every few seconds, but what one publishes reaches the others at once.
    for other in others:
        other.listen()
    can_echo = (
        type((yield from node.ask(b"PUBLISH", node.site.owner.channel, ECHO % (slot, now() * 1000)))) is int
    )
    answers = yield from node.site.runtime.race([ask(other) for other in others], is_majority)
    opinions = [each for each in answers if each]
    if not is_majority(answers) or not all(each.is_primary for each in opinions):
        return None
    return max((each.replicas_up for each in opinions), default=0)


def _quiet_for(nodes: bytes, node_id: bytes, now_ms: int) -> float | None:
    """Seconds since that node last answered a ping; None if it is suspected, or owes an answer."""
    for line in nodes.splitlines():
        its_id, _address, flags, _primary, ping_sent, pong_received, *_ = line.split()
        if its_id == node_id and b"fail" not in flags.replace(b"nofailover", b""):
            is_overdue = 0 < int(ping_sent) < now_ms - OVERDUE_MS
            return None if is_overdue else max(0, now_ms - int(pong_received)) / 1000
    return None
