"""OpenTelemetry and logging."""

import logging
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from redislock import LockLost, LockUnavailable, telemetry


class Recorded:
    def __init__(self):
        self.exporter, self.reader, self.tracers = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        telemetry.instrument(self.tracers, MeterProvider([self.reader]))

    def spans(self):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith("redislock")]

    def outcomes(self):
        return [(span.name, span.attributes["redislock.outcome"]) for span in self.spans()]

    def points(self):
        (resource,) = self.reader.get_metrics_data().resource_metrics
        return {metric.name: metric.data.data_points for metric in resource.scope_metrics[0].metrics}


@pytest.fixture
def recorded():
    yield Recorded()
    telemetry.uninstrument()


async def test_a_wait_and_a_hold_are_spans_under_the_callers(world, client, recorded):
    with recorded.tracers.get_tracer("app").start_as_current_span("request") as request:
        async with client.lock("product:10001"):
            await world.sleep(0.02)
    assert recorded.outcomes() == [("redislock.wait", "acquired"), ("redislock.hold", "released")]
    assert {(s.parent.span_id, s.attributes["redislock.name"]) for s in recorded.spans()} == {
        (request.context.span_id, "product:10001")
    }
    points = recorded.points()
    assert (
        points["redislock.wait.duration"][0].count == 1 and points["redislock.hold.duration"][0].sum >= 0.02
    )
    assert "product" not in str([point.attributes for each in points.values() for point in each])


async def test_timeouts_and_losses_are_counted_once(world, client, recorded):
    lease = await client.lock("a").acquire()
    assert await client.lock("a").try_acquire() is None
    await client.force_release("a")
    await world.until(lambda: "redislock.losses" in recorded.points())  # with no release so far
    with pytest.raises(LockLost):
        await lease.release()
    assert recorded.outcomes()[1:] == [("redislock.wait", "timeout"), ("redislock.hold", "lost")]
    assert [recorded.points()[f"redislock.{name}"][0].value for name in ("timeouts", "losses")] == [1, 1]


async def test_an_outage_is_an_error_span(client, server, recorded):
    server.kill()
    with pytest.raises(LockUnavailable):
        await client.lock("a").acquire()
    assert recorded.outcomes() == [("redislock.wait", "error")] and not recorded.spans()[0].status.is_ok
    assert client.stats()["unavailable"] == 1


async def test_detach_and_adopt_each_end_their_hold(client, recorded):
    await (await client.adopt(await (await client.lock("a").acquire()).detach())).release()
    assert recorded.outcomes() == [("redislock.wait", "acquired"), ("redislock.hold", "released")] * 2


async def test_once_off_it_records_nothing(client, recorded):
    telemetry.uninstrument()
    await client.lock("a").acquire()
    assert not recorded.spans()


def test_it_is_not_imported_unless_asked_for():
    program = "import sys, redislock; redislock.lock('a'); print('redislock.telemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


async def test_a_name_cannot_forge_a_log_line(client, caplog):
    caplog.set_level(logging.DEBUG, "redislock")
    async with client.lock("a\nERROR \x1b[2J%s"):
        pass
    assert len(caplog.messages) == 2 and all(message.isprintable() for message in caplog.messages)


async def test_an_exporter_that_raises_leaks_no_lock(client, recorded, db, monkeypatch):
    def fail(_observation):
        raise KeyError

    monkeypatch.setattr(telemetry._Observation, "granted", fail)
    with pytest.raises(KeyError):
        await client.lock("a").acquire()
    assert not db.exists("lock:a") and client.stats()["held"] == 0
