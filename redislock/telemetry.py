"""OpenTelemetry spans and metrics for every lock in the process. Needs the `otel` extra."""

import time
from functools import partial

from opentelemetry import context, metrics, trace

from .api.base_lease import BaseLease
from .errors import LockTimeout
from .locks.records import mode_name
from .locks.state import LeaseState

_SECONDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800)


def instrument(
    tracer_provider: trace.TracerProvider | None = None, meter_provider: metrics.MeterProvider | None = None
) -> None:
    """Starts to report, by default to the global providers."""
    BaseLease._tracer = partial(_Observation, _Instruments(tracer_provider, meter_provider))


def uninstrument() -> None:
    BaseLease._tracer = None


class _Instruments:
    def __init__(self, tracers: trace.TracerProvider | None, meters: metrics.MeterProvider | None) -> None:
        self.tracer = trace.get_tracer("redislock", tracer_provider=tracers)
        meter = metrics.get_meter("redislock", meter_provider=meters)
        histogram = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS)
        self.wait = histogram("redislock.wait.duration", description="From asking for a lock to the answer")
        self.hold = histogram("redislock.hold.duration", description="From a grant to its release or loss")
        self.timeouts = meter.create_counter(
            "redislock.timeouts", description="Waits that found the lock busy"
        )
        self.losses = meter.create_counter("redislock.losses", description="Leases that ended before release")


class _Observation:
    """One lease's two spans. Neither becomes current: a block may end in another context than it began."""

    def __init__(self, instruments: _Instruments, lease: LeaseState) -> None:
        self._instruments, self._parent = instruments, context.get_current()
        # Never the name: there can be millions, and each would be a time series.
        self._labels = {"redislock.mode": mode_name(lease.options.mode).partition(":")[0]}
        self._attributes: dict[str, str | int] = {
            **self._labels,
            "redislock.name": lease.keys[0].name,
            "redislock.names": len(lease.keys),
        }
        self._open: list[tuple[trace.Span, float]] = []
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
        if error:
            span.set_status(trace.StatusCode.ERROR, str(error))
        span.end()
        return True

    def granted(self) -> None:
        self._end(self._instruments.wait, "acquired")
        self._start("redislock.hold")

    def refused(self, error: BaseException | None) -> None:
        if isinstance(error, LockTimeout):
            self._instruments.timeouts.add(1, self._labels)
            self._end(self._instruments.wait, "timeout")
        elif isinstance(error, Exception):
            self._end(self._instruments.wait, "error", error)
        else:
            self._end(self._instruments.wait, "cancelled")

    def ended(self, loss: str | None) -> None:
        if self._end(self._instruments.hold, "lost" if loss else "released", loss) and loss:
            self._instruments.losses.add(1, self._labels)
