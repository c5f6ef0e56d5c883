"""The watchdog renews things in batches, and lets them expire when their deadline comes first.

Those that fall due at the same rounded time share an alarm, so taking and releasing a lock wakes nobody.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from ..runtime import Runtime, Steps, log, now
from ..transport import DOUBTED, Failure, Grace, Request, Transport
from .servers import Counts, Restore, Servers

BATCH = 500
PACE = 0.001


class Renewable(Protocol):
    def schedule(self, now: float) -> tuple[float, float] | None:
        """When to renew it, and its deadline. None once it has ended, which it does if that has passed."""

    def renewal(
        self, now: float, ttl: float | None = None, grace: Grace | None = None
    ) -> tuple[Request[bool], float]:
        """The request that prolongs it by `ttl` or its own, and the deadline that this would earn.

        With a `grace`, the request also writes it back if a restart has lost it.
        """

    def renewed(self, reply: bool | Failure, deadline: float, now: float) -> bool:
        """Says whether the deadline moved."""


class _Batch:
    def __init__(self, ttl: float | None) -> None:
        self.ttl, self.first_deadline = ttl, math.inf
        self.items: list[Renewable] = []
        self.requests: list[Request[bool]] = []
        self.earned: list[float] = []

    def add(self, item: Renewable, request: Request[bool], earned: float, deadline: float) -> None:
        self.items.append(item)
        self.requests.append(request)
        self.earned.append(earned)
        if deadline < self.first_deadline:
            self.first_deadline = deadline

    def restore(self, index: int, grace: Grace) -> Request[bool] | None:
        item = self.items[index]
        return item.renewal(now(), self.ttl, grace)[0] if item.schedule(now()) else None


def renew_on(
    transport: Transport, requests: Sequence[Request[bool]], until: float, restore: Restore
) -> Steps[list[bool | Failure]]:
    """What a server has lost in a restart is written back, if its grace has not ended."""
    replies = yield from transport.request_many(requests, until, is_urgent=lambda reply: reply is False)
    has_lost = False in replies
    put_off = [
        i for i, reply in enumerate(replies) if has_lost and type(reply) is Failure and reply.code == DOUBTED
    ]
    restores: dict[int, Request[bool]] = {}
    graces: dict[object, Grace | Failure | None] = {}
    for index in [index for index, reply in enumerate(replies) if reply is False]:
        if shard := transport.shard(requests[index].slot):
            grace = graces[shard] = graces[shard] if shard in graces else (yield from shard.grace())
            if isinstance(grace, Failure):
                replies[index] = grace
            elif grace and (request := restore(index, grace)):
                restores[index] = request
    for batch in filter(None, (restores, {index: requests[index] for index in put_off})):
        answers = yield from transport.request_many([*batch.values()], until)
        for index, reply in zip(batch, answers, strict=True):
            replies[index] = reply
    return replies


class Watchdog:
    def __init__(self, runtime: Runtime, servers: Servers, counts: Counts, reap: Callable[[], None]) -> None:
        self._runtime, self._servers, self._counts = runtime, servers, counts
        self._reap = reap  # ends what must not be renewed again
        self._alarms: dict[float, set[Renewable]] = {}
        self._alarm_of: dict[Renewable, set[Renewable]] = {}

    def watch(self, item: Renewable, moment: float) -> None:
        if times := item.schedule(moment):
            self._set_alarm(item, times[0] if times[0] < times[1] else times[1])

    def forget(self, item: Renewable) -> None:
        if alarm := self._alarm_of.pop(item, None):
            alarm.discard(item)

    def _set_alarm(self, item: Renewable, when: float) -> None:
        if item in self._alarm_of:
            self.forget(item)
        alarm = self._alarms.get(when)
        if alarm is None:
            self._runtime.call_at(when, lambda: self._ring(when))
            alarm = self._alarms[when] = set()
        alarm.add(item)
        self._alarm_of[item] = alarm

    def _ring(self, when: float) -> None:
        self._renew_slice(self._alarms.pop(when, set()))

    def _renew_slice(self, due: set[Renewable]) -> None:
        """Replies are read between slices, so the requests of 100,000 leases are never all in memory."""
        self.renew([due.pop() for _ in range(min(BATCH, len(due)))])
        if due:
            self._runtime.call_at(now() + PACE, lambda: self._renew_slice(due))

    def renew(self, items: Iterable[Renewable]) -> None:
        """Renews these now; those that do not renew are only checked. One shard never waits for another."""
        self._reap()
        moment, shard_of = now(), self._servers.transports[0].shard
        by_shard: dict[object, _Batch] = {}
        for item in items:
            self.forget(item)
            if times := item.schedule(moment):
                request, earned = item.renewal(moment)
                shard = shard_of(request.slot)
                if shard not in by_shard or len(by_shard[shard].items) == BATCH:
                    by_shard[shard] = _Batch(None)
                    self._runtime.spawn(self._renew(by_shard[shard]))
                    if shard:
                        shard.listen()  # after a failover this is a node that we have not heard from
                by_shard[shard].add(item, request, earned, times[1])

    def _renew(self, batch: _Batch) -> Steps[None]:
        def await_deadlines() -> None:
            for item in batch.items:
                if item not in self._alarm_of and (times := item.schedule(now())):
                    self._set_alarm(item, times[1])

        overdue = self._runtime.call_at(batch.first_deadline, await_deadlines)
        failure = self._apply(batch, (yield from self._servers.renew(batch.requests, 0, batch.restore)))
        self._runtime.cancel(overdue)
        if failure:
            log.debug("renewal failed and will be retried: %s", failure.message)

    def prolong(self, items: Sequence[Renewable], ttl: float | None, until: float) -> Steps[Failure | None]:
        """Makes them last `ttl` from now, or their own ttl. Returns a failure if any is left unknown."""
        moment, batch = now(), _Batch(ttl)
        for item in items:
            if times := item.schedule(moment):
                batch.add(item, *item.renewal(moment, ttl), times[1])
        return self._apply(batch, (yield from self._servers.renew(batch.requests, until, batch.restore)))

    def _apply(self, batch: _Batch, replies: Sequence[bool | Failure]) -> Failure | None:
        failure, moment = None, now()
        for item, reply, deadline in zip(batch.items, replies, batch.earned, strict=True):
            self._counts.renewed += item.renewed(reply, deadline, moment)
            self.watch(item, moment)
            if type(reply) is Failure:
                failure = reply
        return failure
