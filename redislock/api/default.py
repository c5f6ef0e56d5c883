"""The default server, of `lock()` and `Client()`: the one given to `configure`, else the environment's."""

import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..errors import LockError


@dataclass(frozen=True, slots=True, repr=False)
class Choice:
    sources: Mapping[bool, object]  # a URL or a redis-py client, by whether it is for async code
    settings: Mapping[str, Any] = field(default_factory=dict)
    forced: Mapping[str, Any] = field(default_factory=dict)  # settings that a client's own do not override

    def source(self, asynchronous: bool) -> object:
        if asynchronous not in self.sources:
            raise missing(asynchronous)
        return self.sources[asynchronous]


class Follower(Protocol):
    def _follow(self, choice: Choice | None) -> None: ...


chosen: Choice | None = None
redirect: Callable[[Choice], Choice] | None = None  # while a test's fixture stands in for the server
followers: weakref.WeakSet[Follower] = weakref.WeakSet()


def missing(asynchronous: bool) -> LockError:
    kind = "an async" if asynchronous else "a sync"
    return LockError(f"this needs {kind} client: call redislock.configure(sync_redis, async_redis)")


def of_url(url: str) -> Choice:
    return Choice({False: url, True: url})


def url_in_environment() -> str:
    """Empty if there is none."""
    return os.environ.get("REDISLOCK_URL", "").strip() or os.environ.get("REDIS_URL", "").strip()


def from_environment() -> Choice:
    if not (url := url_in_environment()):
        # Never localhost by default: two hosts would each hold "the" lock.
        raise LockError(
            'redislock has no server. Add redislock.configure("redis://host:6379"), or set REDISLOCK_URL'
        )
    return of_url(url)


def redirected(choice: Choice) -> Choice:
    return redirect(choice) if redirect else choice


def choose(choice: Choice | None) -> None:
    global chosen
    chosen = choice
    for follower in list(followers):
        follower._follow(choice)
