"""OpenTelemetry spans and metrics for every lock in the process. Needs the `otel` extra."""

from functools import partial

from opentelemetry import metrics, trace

from ..api.base_lease import BaseLease
from . import caches, gauges
from .events import Instruments, Observation

__all__ = ["instrument", "uninstrument"]


def instrument(
    tracer_provider: trace.TracerProvider | None = None, meter_provider: metrics.MeterProvider | None = None
) -> None:
    """Starts to report, by default to the global providers. It may be called again."""
    meter = metrics.get_meter("redislock", meter_provider=meter_provider)
    gauges.start(meter)
    caches.start(meter)
    tracer = trace.get_tracer("redislock", tracer_provider=tracer_provider)
    BaseLease._tracer = partial(Observation, Instruments(tracer, meter))


def uninstrument() -> None:
    """Stops the gauges, and reports nothing of new leases. Spans that are open still end."""
    BaseLease._tracer = None
    gauges.stop()
    caches.stop()
