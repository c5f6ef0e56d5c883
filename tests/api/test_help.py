"""What errors, editors and type checkers tell a newcomer."""

import inspect
import re
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
import redis.lock
import redis_lock

import redislock
from redislock import AsyncClient, Client, lock
from redislock.locks import mistakes
from redislock.locks.options import Options

ROOT = Path(__file__).parents[2]
INTERNAL = re.compile(r"Options|Base[A-Z]|Following|AnyLock")


def takers():
    client = Client()
    return [
        partial(lock, "a"),
        partial(client.lock, "a"),
        partial(client.semaphore, "a", 2),
        partial(AsyncClient().lock_all, ["a"]),
        lock("a").acquire,
        lambda **options: lock("a").aacquire(**options).send(None),
        client.lock("a").acquire,
        lambda **options: AsyncClient().lock("a").acquire(**options).send(None),
        Client,
        AsyncClient,
        partial(redislock.configure, "redis://redis.example"),
        partial(redislock.QuorumClient, []),
    ]


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("blocking_timeout", "use `timeout`. Here `timeout` is the wait, not the expiry"),
        ("blocking_timout", "`timeout` is the wait"),
        ("blocking", "try_acquire"),
        ("expire", "use `ttl`"),
        ("auto_renewal", "use `renew`"),
        ("host", "a URL"),
        ("zzz", "it takes"),
        ("z" * 100_000, "it takes"),
    ],
    ids=lambda text: text[:16],
)
def test_a_foreign_option_gets_advice_everywhere(option, advice):
    for take in takers():
        with pytest.raises(TypeError, match=f"{option[:40]}.*{advice}") as caught:
            take(**{option: 5})
        assert not INTERNAL.search(str(caught.value)) and len(str(caught.value)) < 300


def test_every_option_of_the_other_libraries_has_its_own_advice():
    functions = redis.Redis.lock, redis.lock.Lock.acquire, redis_lock.Lock, redis_lock.Lock.acquire
    names = {name for function in functions for name in inspect.signature(function).parameters}
    for name in names - {"self", "name", "timeout"}:
        with pytest.raises(TypeError, match=f"{name}': (?!it takes|did you|if you)"):
            lock("a", **{name: 1})


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: lock("a", timout=1), "did you mean `timeout`"),
        (lambda: lock("a", TTL=1), "did you mean `ttl`"),
        (lambda: lock("a", ifbusy="skip"), "did you mean `if_busy`"),
        (lambda: lock("a", prefix="x"), "give it to configure"),
        (lambda: lock("a").acquire(ttl=1), "give it to the lock"),
        (lambda: Client(timeout=1), "give it to the lock"),
        (lambda: Client(prefx=""), "did you mean `prefix`"),
        (lambda: Client().lock("a").acquire(False), "0 tries once"),
        (lambda: Client().lock("a", 10), r"^Client\.lock"),
        (lambda: redislock.QuorumClient(), "^QuorumClient"),
        (lambda: redislock.Lock(object(), "a", expire=5), r"redislock\.lock\(name\)"),
        (lambda: redislock.Lock(object(), "a", 5), r"redislock\.lock\(name\)"),
    ],
)
def test_near_misses(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


def test_every_option_is_documented_with_its_real_default():
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}

    def documented(function):
        return {name: eval(value) for name, value in re.findall(r"- `(\w+)=(.*?)`", function.__doc__)}

    options = defaults(Options)
    assert set(options) == set(mistakes.OPTIONS) == set(redislock.LockOptions.__annotations__)
    options.update(ttl=30, if_busy="wait")
    assert documented(lock) == documented(Client.lock) == documented(Client.lock_all) == options
    assert {**documented(Client.semaphore), "shared": False} == options
    assert documented(Client.__init__) == documented(redislock.configure) == defaults(redislock.configure)
    assert defaults(Client._use) == defaults(redislock.configure)
    assert tuple(defaults(Client)) == tuple(defaults(redislock.configure)) == mistakes.SETTINGS
    assert all(f"| `{name}` |" in (ROOT / "docs/api.md").read_text() for name in options)


def test_the_version_and_every_export_are_there_and_the_import_stays_light():
    assert redislock.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert all(getattr(redislock, name) for name in redislock.__all__)
    program = "import sys, redislock.testing; redislock.__version__; sys.exit('redis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


TYPED = """
from typing import assert_type
import redislock
from redislock import AnyLock, AsyncClient, AsyncLease, AsyncLock, Client, Lease, Lock, LockOptions, lock
from redislock.testing import held_by_other

options: LockOptions = {"ttl": 5, "shared": True}
assert_type(lock("a", **options), AnyLock)
assert_type(Client().lock("a", if_busy="wait"), Lock)
assert_type(AsyncClient().semaphore("a", 2), AsyncLock)
assert_type(redislock.current_lease(), Lease | AsyncLease | None)
assert_type(redislock.__version__, str)

def plain(day: str) -> int: return 1
async def later(day: str) -> int: return 1

assert_type(lock("a")(plain)("mon"), int)
assert_type(lock("a", if_busy="skip", ttl=5)(plain)(day="mon"), int | None)
assert_type(Client().semaphore("a", 2, if_busy="skip")(plain)("mon"), int | None)
assert_type(Client().lock_all(["a"], if_busy="skip")(plain)("mon"), int | None)

class Jobs:
    @lock("a", if_busy="skip")
    def method(self, day: str) -> int: return 1

assert_type(Jobs().method("mon"), int | None)

async def main() -> None:
    assert_type(await lock("a")(later)("mon"), int)
    assert_type(await lock("a", if_busy="skip")(later)("mon"), int | None)
    assert_type(await AsyncClient().lock("a", if_busy="skip")(later)("mon"), int | None)
    async with held_by_other(AsyncClient(), "a") as lease:
        assert_type(lease, Lease)

# With --strict, an ignore that is not needed is an error.
lock("a", if_busy="skip")(plain)(1)  # type: ignore[arg-type]
lock("a", if_busy="never")  # type: ignore[call-overload]
lock("a", blocking_timeout=5)  # type: ignore[call-overload]
lock("a").acquire(blocking=False)  # type: ignore[arg-type]
Client(host="db")  # type: ignore[arg-type]
with lock("a", if_busy="skip"): pass  # type: ignore[attr-defined]
"""


def test_the_types():
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", TYPED]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
