"""Counters for every cache in the process. They are read at each export, so a hit pays nothing for them."""

from collections.abc import Iterator
from dataclasses import fields
from functools import partial

from opentelemetry import metrics

from ..cache import counts

_meter: metrics.Meter | None = None  # an instrument cannot be removed, so those of other meters fall silent


def start(meter: metrics.Meter) -> None:
    global _meter
    _meter = meter
    for field in fields(counts.Counts):
        meter.create_observable_counter(
            f"redislock.cache.{field.name}", [partial(_observe, meter, field.name)]
        )


def stop() -> None:
    global _meter
    _meter = None


def _observe(
    meter: metrics.Meter, name: str, _options: metrics.CallbackOptions
) -> Iterator[metrics.Observation]:
    for prefix, each in list(counts.by_prefix.items()) if meter is _meter else ():
        yield metrics.Observation(getattr(each, name), {"redislock.cache.prefix": prefix})
