"""OpenTelemetry and logging."""

import asyncio
import gc
import logging
import re
import subprocess
import sys
import threading
import time
import weakref
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import redislock
from redislock import Deadlock, LockLost, LockUnavailable, telemetry
from redislock.locks.sites import Site
from redislock.telemetry import gauges, labels
from redislock.testing import Server

from .support.world import World, drive, real

GAUGES = ("holders", "waiters", "hold.oldest", "wait.oldest")


class Recorded:
    def __init__(self):
        self.exporter, self.reader, self.tracers = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader])
        telemetry.instrument(self.tracers, self.meters)

    def spans(self):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith("redislock")]

    def outcomes(self):
        return [(span.name, span.attributes["redislock.outcome"]) for span in self.spans()]

    def points(self):
        data = self.reader.get_metrics_data()
        found = data.resource_metrics[0].scope_metrics[0].metrics if data else ()
        return {metric.name: metric.data.data_points for metric in found}

    def gauges(self):
        """By site: holders, waiters, the oldest hold and the oldest wait."""
        points, sites = self.points(), {}
        for name in GAUGES:
            for point in points.get(f"redislock.{name}", ()):
                sites.setdefault(point.attributes["redislock.site"], []).append(point.value)
        return sites

    def totals(self):
        """Holders and waiters."""
        rows = self.gauges().values()
        return sum(row[0] for row in rows), sum(row[1] for row in rows)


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

    monkeypatch.setattr(telemetry.events.Observation, "granted", fail)
    with pytest.raises(KeyError):
        await client.lock("a").acquire()
    assert not db.exists("lock:a") and client.stats()["held"] == 0


def decorated(world, lock, body):
    """`body` under the lock as a decorator, to be awaited."""
    if world.is_async:
        return lock(body)
    function = real(lock)(lambda id: drive(body(id)))

    async def call(id):
        return function(id)

    return call


async def test_gauges_go_by_template_and_return_to_zero(world, client, recorded):
    done = []

    async def body(id):
        await world.until(lambda: done)

    charge, began = decorated(world, client.lock("invoice:{id}"), body), time.monotonic()
    jobs = [world.spawn(charge(1))]
    await world.until(lambda: recorded.totals() == (1, 0))
    await world.sleep(0.1)
    asked = time.monotonic()
    jobs += [world.spawn(charge(id)) for id in (1, 1, 1, 2)]
    await world.until(lambda: recorded.totals() == (2, 3))
    await world.sleep(0.05)
    ((site, (_, _, hold, wait)),) = recorded.gauges().items()
    assert site == "invoice:{id}"
    assert 0.15 <= hold <= time.monotonic() - began and 0.05 <= wait <= time.monotonic() - asked
    done.append(True)
    for job in jobs:
        await job
    assert recorded.gauges() == {site: [0, 0, 0, 0]}
    assert {span.attributes["redislock.site"] for span in recorded.spans()} == {site}


def test_without_a_decorator_the_site_is_the_line(server, recorded):
    with redislock.Client(server.url) as client, client.lock("invoice:1"):
        (site,) = recorded.gauges()
    assert re.fullmatch(r".*test_telemetry.py:\d+ in test_without_a_decorator_the_site_is_the_line", site)


async def test_a_holds_age_leaves_out_its_wait(world, client, recorded):
    first = await client.lock("a").acquire()
    second = world.spawn(client.lock("a").acquire())
    await world.until(lambda: any(row[3] > 0.1 for row in recorded.gauges().values()))
    released = time.monotonic()
    await first.release()
    await second
    assert 0 < max(row[2] for row in recorded.gauges().values()) <= time.monotonic() - released


async def test_a_reentry_is_no_second_holder(client, recorded):
    async with client.lock_all(["a", "b"]), client.lock("a", reentrant=True):
        assert recorded.totals() == (1, 0)
        async with client.lock_all(["b", "c"], reentrant=True):  # which takes one of its own
            assert recorded.totals() == (2, 0)


async def test_a_quorums_waiter_counts_between_its_attempts(world, recorded):
    with Server() as second, Server() as third:
        client = world.quorum([world.server.url, second.url, third.url], restart_grace=0)
        lease = await client.lock("a").acquire()
        waiter = world.spawn(client.lock("a").acquire())
        await world.until(lambda: client.stats()["waited"])
        for _ in range(20):
            assert recorded.totals() == (1, 1)
            await world.sleep(0.005)
        await lease.release()
        await (await waiter).release()
        await client.aclose()


@pytest.mark.parametrize("end", ["forced", "expired", "detached", "closed"])
async def test_a_lease_that_is_never_released_stops_counting(world, client, recorded, end):
    lease = await client.lock("a", **({"ttl": 0.5, "renew": False} if end == "expired" else {})).acquire()
    assert await client.lock("a").try_acquire() is None
    assert recorded.totals() == (1, 0)
    if end == "forced":
        await client.force_release("a")
    elif end == "detached":
        await lease.detach()
    elif end == "closed":
        await client.aclose()
    await world.until(lambda: list(recorded.gauges().values()) == [[0, 0, 0, 0]])


def test_an_orphan_stops_counting(server, recorded, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with redislock.Client(server.url) as client:
        monkeypatch.setattr("redislock.api.blocks.leaving", interrupted)  # so the exit releases nothing
        with pytest.raises(KeyboardInterrupt), client.lock("a"):
            assert recorded.totals() == (1, 0)
        gc.collect()
        drive(World(False, server).until(lambda: recorded.totals() == (0, 0)))


@pytest.mark.parametrize("world", ["sync"], indirect=True)
def test_a_lease_of_a_closed_loop_stops_counting(world, child):
    process = child(
        """
        from tests.test_telemetry import Recorded
        import threading
        def run():
            recorded, loop = Recorded(), asyncio.new_event_loop()
            lease = loop.run_until_complete(redislock.AsyncClient(url).lock("a").acquire())
            say(recorded.totals())
            loop.close()
            say(recorded.totals())
        threading.Thread(target=run).start()
        time.sleep(30)
        """
    )
    assert [process.line(), process.line()] == ["(1, 0)", "(0, 0)"]


async def test_an_acquisition_that_never_starts_is_no_waiter_and_is_freed(server, recorded):
    async with redislock.AsyncClient(server.url) as client:
        before = gauges._present.copy()
        entering = client.lock("a").__aenter__()
        (reference,) = gauges._present - before
        assert recorded.totals() == (0, 0)
        entering.close()
        del entering
        gc.collect()
        assert reference not in gauges._present


def test_a_released_lease_is_freed_at_once(server, recorded):
    with redislock.Client(server.url) as client:
        lease = client.lock("a").acquire()
        lease.release()
        reference = weakref.ref(lease)
        del lease
        assert reference() is None


async def test_a_scrape_needs_neither_the_event_loop_nor_the_mutex(server, recorded):
    async with redislock.AsyncClient(server.url) as client:
        lease, seen = await client.lock("a", ttl=0.5).acquire(), []
        waiter = asyncio.ensure_future(client.lock("a").acquire())
        await World(True, server).queued(client, "a", 1)
        time.sleep(0.6)  # past its ttl
        with lease._driver.mutex:
            scrape = threading.Thread(target=lambda: seen.extend(recorded.gauges().values()))
            scrape.start()
            scrape.join(5)
        assert sorted(row[:2] for row in seen) == [[0, 1], [1, 0]] and max(row[2] for row in seen) >= 0.6
        await (await waiter).release()
        assert recorded.totals() == (0, 0)


def test_locks_go_on_during_a_scrape_of_100_000_leases(server, recorded, monkeypatch):
    with redislock.Client(server.url) as client, client.lock("a") as lease:
        copies, cycles = [gauges.Presence(lease._state) for _ in range(100_000)], []

        def cycle():
            with client.lock("b"):
                cycles.append(True)

        def let_others_run(_seconds):
            (other := threading.Thread(target=cycle)).start()
            other.join(5)

        monkeypatch.setattr(gauges, "time", SimpleNamespace(sleep=let_others_run))
        assert recorded.totals() == (1, len(copies))
        assert len(cycles) == len(copies) // gauges.BATCH  # so the four gauges shared one pass


async def test_names_that_pose_as_templates_make_few_series(world, client, recorded):
    async def body(id):
        assert recorded.totals() == (1, 0)

    for id in range(20):
        await decorated(world, client.lock(f"invoice:{id}"), body)(id)
    *names, place = recorded.gauges()
    assert names == [f"invoice:{id}" for id in range(labels.MOST_TEMPLATES)]
    assert re.fullmatch(r".*test_telemetry.py:\d+ in (body|<lambda>)", place)


def test_sites_are_bounded_and_keep_their_labels():
    given, sites = labels.Labels(), [Site(b"f.py:%d," % line, f"f.py:{line}") for line in range(1000)]
    expected = [site.group for site in sites[:200]] + ["other"] * 800
    assert [given.of(site) for site in sites] == expected == [given.of(site) for site in sites]
    assert len(given.given) == 201


def test_a_label_is_short_printable_text():
    label = labels.Labels().of(Site(b"", "caf\udce9\n\x1b[2J" + "x" * 1000))
    assert label.isprintable() and label.startswith(r"caf\udce9\n") and len(label) == 200


async def test_instrument_twice_then_off_then_on(client, recorded):
    async with client.lock("a"):
        telemetry.instrument(recorded.tracers, recorded.meters)
        async with client.lock("b"):
            assert recorded.totals() == (2, 0)
            telemetry.uninstrument()
            assert recorded.gauges() == {}
        telemetry.instrument(recorded.tracers, recorded.meters)
        assert recorded.totals() == (1, 0) == Recorded().totals()
    assert recorded.totals() == (0, 0)


@pytest.mark.parametrize("hooks", [True, False])
@pytest.mark.parametrize("world", ["sync"], indirect=True)
def test_a_child_counts_only_its_own(world, child, hooks):
    process = child(
        f"""
        import signal
        from redislock.runtime import process
        if not {hooks}:  # as in uWSGI, the child must notice the fork by itself
            process.notice_fork = lambda: None
        from tests.test_telemetry import Recorded
        recorded, client = Recorded(), world.client(url)
        await client.lock("a").acquire()
        world.spawn(client.lock("a").acquire())
        await world.queued(client, "a", 1)
        if pid := os.fork():
            os.waitpid(pid, 0)
        else:
            signal.alarm(10)
            say(recorded.totals())
            await client.lock("b").acquire()
        say(recorded.totals())
        os._exit(0)
        """
    )
    assert [process.line() for _ in range(3)] == ["(0, 0)", "(1, 0)", "(1, 1)"]


async def test_a_deadlock_is_counted(client, recorded):
    async with client.lock("a"):
        with pytest.raises(Deadlock):
            await client.lock("a", reentrant=False).acquire()
        assert recorded.totals() == (1, 0)
    assert recorded.outcomes()[1] == ("redislock.wait", "deadlock")
    assert not recorded.spans()[1].status.is_ok
    assert recorded.points()["redislock.deadlocks"][0].value == 1
