"""The watchdog renews things in batches, and lets them expire when their deadline comes first.

Those that fall due at the same rounded time share an alarm, so taking and releasing a lock wakes nobody.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from ..runtime import Runtime, Steps, log, now
from ..transport import Failure, Request
from .servers import Counts, Servers

BATCH = 500


class Renewable(Protocol):
    def schedule(self, now: float) -> tuple[float, float] | None:
        """When to renew it, and its deadline. None once it has ended, which it does if that has passed."""

    def renewal(self, now: float, ttl: float | None = None) -> tuple[Request[bool], float]:
        """The request that prolongs it by `ttl` or its own, and the deadline that this would earn."""

    def renewed(self, reply: bool | Failure, deadline: float, now: float) -> bool:
        """Says whether the deadline moved."""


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
        self.renew(list(self._alarms.pop(when, ())))

    def renew(self, items: Iterable[Renewable]) -> None:
        """Renews these now; those that do not renew are only checked. One shard never waits for another."""
        self._reap()
        moment, shard_of = now(), self._servers.transports[0].shard
        by_shard = defaultdict(list)
        for item in items:
            self.forget(item)
            if times := item.schedule(moment):
                request, earned = item.renewal(moment)
                by_shard[shard_of(request.slot)].append((item, request, earned, times[1]))
        for shard, due in by_shard.items():
            if shard:
                shard.listen()  # after a failover this is a node that we have not heard from
            for start in range(0, len(due), BATCH):
                self._runtime.spawn(self._renew(*zip(*due[start : start + BATCH], strict=True)))

    def _renew(
        self,
        items: Sequence[Renewable],
        requests: Sequence[Request[bool]],
        earned: Sequence[float],
        deadlines: Sequence[float],
    ) -> Steps[None]:
        def await_deadlines() -> None:
            for item in items:
                if item not in self._alarm_of and (times := item.schedule(now())):
                    self._set_alarm(item, times[1])

        overdue = self._runtime.call_at(min(deadlines), await_deadlines)
        failure = self._apply(items, (yield from self._servers.renew(requests, 0)), earned)
        self._runtime.cancel(overdue)
        if failure:
            log.debug("renewal failed and will be retried: %s", failure.message)

    def prolong(self, items: Sequence[Renewable], ttl: float | None, until: float) -> Steps[Failure | None]:
        """Makes them last `ttl` from now, or their own ttl. Returns a failure if any is left unknown."""
        moment = now()
        items = [item for item in items if item.schedule(moment)]
        renewals = [item.renewal(moment, ttl) for item in items]
        replies = yield from self._servers.renew([request for request, _ in renewals], until)
        return self._apply(items, replies, [earned for _, earned in renewals])

    def _apply(
        self, items: Sequence[Renewable], replies: Sequence[bool | Failure], earned: Sequence[float]
    ) -> Failure | None:
        failure, moment = None, now()
        for item, reply, deadline in zip(items, replies, earned, strict=True):
            self._counts.renewed += item.renewed(reply, deadline, moment)
            self.watch(item, moment)
            if type(reply) is Failure:
                failure = reply
        return failure
