"""Counters for every cache in the process. They are read at each export, so a hit pays nothing for them."""

from collections.abc import Iterator
from dataclasses import fields
from functools import partial

from opentelemetry import metrics

from ..cache import counts
from ..runtime import notice_fork

_is_on = False  # an instrument cannot be removed, so it falls silent


def start(meter: metrics.Meter) -> None:
    global _is_on
    _is_on = True
    # A provider keeps a counter's first callback for ever, so that must not be tied to one meter.
    for field in fields(counts.Counts):
        meter.create_observable_counter(f"redislock.cache.{field.name}", [partial(_observe, field.name)])


def stop() -> None:
    global _is_on
    _is_on = False


def _observe(name: str, _options: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
    notice_fork()
    for prefix, each in list(counts.by_prefix.items()) if _is_on else ():
        yield metrics.Observation(getattr(each, name), {"redislock.cache.prefix": prefix})
