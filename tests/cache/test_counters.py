"""The cache's OpenTelemetry counters."""

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from redislock import Client, telemetry
from redislock.cache import Cache

from ..support.alone import alone


async def test_the_counts_of_a_prefixs_caches_are_exported(world, caches):
    prefix, reader = f"counted-{type(world).__name__}-{world.is_async}:", InMemoryMetricReader()
    provider = MeterProvider([reader])
    for _ in range(2):
        telemetry.instrument(meter_provider=provider)
    try:
        for cache in (caches(prefix=prefix), caches(prefix=prefix), caches(prefix=prefix)):
            await cache.get_or_load("k", caches.row().load, ttl=600)
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    finally:
        telemetry.uninstrument()
    assert {
        metric.name.removeprefix("redislock.cache."): point.value
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.attributes.get("redislock.cache.prefix") == prefix
    } == {"hits": 2, "misses": 1, "loads": 1, "waits": 0}


def instrument_before_and_after_the_provider_is_set():
    telemetry.instrument()
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    telemetry.instrument()
    Cache(Client())
    data = reader.get_metrics_data()
    names = [metric.name for metric in data.resource_metrics[0].scope_metrics[0].metrics] if data else []
    assert "redislock.cache.hits" in names, names


def test_a_second_instrument_does_not_silence_them():
    alone(instrument_before_and_after_the_provider_is_set)
