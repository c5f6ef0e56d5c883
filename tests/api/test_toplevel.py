"""`lock()`, `configure()` and the decorator."""

import asyncio
import functools
import inspect
from types import SimpleNamespace

import pytest
import redis
import redis.asyncio

import redislock
from redislock import LockError, current_lease, lock
from redislock.testing import Server

from ..support.deployments import leftovers


@pytest.fixture
def server():
    """One that `lock()` is not told of."""
    with Server() as server:
        yield server


def test_without_a_server_it_shows_the_line_to_add():
    with pytest.raises(LockError, match=r"redislock\.configure\(.*REDISLOCK_URL"), lock("a"):
        pass


@pytest.mark.parametrize("variable", ["REDISLOCK_URL", "REDIS_URL"])
def test_the_environment_is_read_on_entry(server, db, monkeypatch, variable):
    made_earlier = lock("a")
    monkeypatch.setenv("REDIS_URL", "not a url")
    monkeypatch.setenv(variable, server.url)
    with made_earlier:
        assert db.exists("lock:a")


def test_one_object_serves_both_forms_and_successive_loops(server, db):
    redislock.configure(server.url, prefix="app:", ttl=7)
    both = lock("a")

    async def use():
        async with both as lease:
            assert 6 < lease.remaining < 7 and await both.atry_acquire() is None
        await (await both.aacquire()).release()

    for _ in range(2):
        asyncio.run(use())
        assert both.acquire().held and both.locked() and leftovers(db) == [b"app:a"]
        assert both.try_acquire() is None
        both.release()


def test_configure_takes_the_users_clients(server):
    async def use():
        async with lock("a") as lease:
            return lease.held

    redislock.configure(redis.Redis.from_url(server.url))
    with pytest.raises(LockError, match="async client"):
        asyncio.run(use())
    redislock.configure(redis.Redis.from_url(server.url), redis.asyncio.Redis.from_url(server.url))
    assert asyncio.run(use())


def test_a_block_outlasts_a_new_configuration(server, db):
    redislock.configure(server.url)
    with Server() as second, lock("a") as lease:
        redislock.configure(second.url)
        assert lease.held and not lock("a").locked()
    assert leftovers(db) == []


def test_the_decorator_fills_fields_from_the_arguments(server):
    @lock("report:{day}:{user.id:03d}:{{x}}")
    def build(day, user=SimpleNamespace(id=7)):  # noqa: B008
        """Builds."""
        return current_lease().name

    @lock("report:{day}")
    async def build_async(*, day):
        return current_lease().name

    redislock.configure(server.url)
    assert build("mon") == build(day="mon") == build("mon", SimpleNamespace(id=7)) == "report:mon:007:{x}"
    assert asyncio.run(build_async(day="{tue}")) == "report:{tue}"
    assert build.__doc__ == "Builds." and inspect.iscoroutinefunction(build_async)


def test_a_clients_lock_decorates_too(server):
    with redislock.Client(server.url) as client:

        @client.lock_all(["account:{source}", "account:{target}"])
        def transfer(source, target):
            return list(current_lease().fences)

        assert transfer(2, 1) == ["account:1", "account:2"]
        with pytest.raises(TypeError, match="async def"):
            client.lock("a")(asyncio.sleep)


@pytest.mark.parametrize("template", ["{dya}", "{}", "{0}", "{day", "day}"])
def test_a_bad_template_fails_when_applied(template):
    with pytest.raises(ValueError, match="brace"):
        lock(template)(lambda day: None)


def test_generators_are_refused():
    def rows():
        yield

    async def async_rows():
        yield

    for function in (rows, async_rows):
        with pytest.raises(TypeError, match="generator"):
            lock("a")(function)


def test_a_name_that_would_differ_between_processes_is_refused(server):
    redislock.configure(server.url)
    with pytest.raises(TypeError, match="no text"):
        lock("user:{user}")(lambda user: None)(object())


def test_a_coroutine_behind_a_sync_wrapper_never_runs_unlocked(server):
    redislock.configure(server.url)
    hidden = functools.wraps(asyncio.sleep)(lambda delay: asyncio.sleep(delay))
    with pytest.raises(TypeError, match="coroutine"):
        lock("a")(hidden)(0)
