"""Spans, histograms and counters: what is reported as each wait and hold ends."""

import time
from functools import partial

from opentelemetry import context, metrics, trace

from ..errors import Deadlock, LockTimeout
from ..locks.records import mode_name
from ..locks.state import LeaseState
from ..runtime import now
from .gauges import Presence
from .labels import printable

_SECONDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800)


class Instruments:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter) -> None:
        self.tracer = tracer
        histogram = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS)
        self.wait = histogram("redislock.wait.duration", description="From asking for a lock to the answer")
        self.hold = histogram("redislock.hold.duration", description="From a grant to its release or loss")
        self.timeouts = meter.create_counter(
            "redislock.timeouts", description="Waits that found the lock busy"
        )
        self.deadlocks = meter.create_counter("redislock.deadlocks", description="Waits that raised Deadlock")
        self.losses = meter.create_counter("redislock.losses", description="Leases that ended before release")


class Observation:
    """One lease's two spans. Neither becomes current: a block may end in another context than it began."""

    def __init__(self, instruments: Instruments, lease: LeaseState) -> None:
        self._instruments, self._parent = instruments, context.get_current()
        # Never the name: there can be millions, and each would be a time series.
        self._labels = {"redislock.mode": mode_name(lease.options.mode).partition(":")[0]}
        self._attributes: dict[str, str | int] = {
            **self._labels,
            "redislock.name": lease.keys[0].name,
            "redislock.names": len(lease.keys),
        }
        self._open: list[tuple[trace.Span, float]] = []
        self._presence = Presence(lease)
        self._start("redislock.wait")

    def _start(self, name: str) -> None:
        span = self._instruments.tracer.start_span(name, self._parent, attributes=self._attributes)
        self._open.append((span, time.monotonic()))

    def _end(self, histogram: metrics.Histogram, outcome: str, error: object = None) -> bool:
        try:
            span, began = self._open.pop()  # atomic: a loss and a release may both get here
        except IndexError:
            return False
        histogram.record(time.monotonic() - began, {**self._labels, "redislock.outcome": outcome})
        span.set_attribute("redislock.outcome", outcome)
        span.set_attribute("redislock.site", printable(self._presence.state.site.group))
        if error:
            span.set_status(trace.StatusCode.ERROR, str(error))
        span.end()
        return True

    def granted(self) -> None:
        self._presence.granted_at = now()
        self._end(self._instruments.wait, "acquired")
        self._start("redislock.hold")

    def refused(self, error: BaseException | None) -> None:
        self._presence.leave()
        if isinstance(error, LockTimeout):
            self._instruments.timeouts.add(1, self._labels)
            self._end(self._instruments.wait, "timeout")
        elif isinstance(error, Deadlock):
            self._instruments.deadlocks.add(1, self._labels)
            self._end(self._instruments.wait, "deadlock", error)
        elif isinstance(error, Exception):
            self._end(self._instruments.wait, "error", error)
        else:
            self._end(self._instruments.wait, "cancelled")

    def ended(self, loss: str | None) -> None:
        self._presence.leave()
        if self._end(self._instruments.hold, "lost" if loss else "released", loss) and loss:
            self._instruments.losses.add(1, self._labels)
