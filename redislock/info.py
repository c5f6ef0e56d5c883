"""Who holds a lock and who waits for it, as `inspect` and the errors tell it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Holder:
    """Who holds a lock. For another library's lock, `token` is the key's value and the rest is None."""

    token: str
    host: str | None
    pid: int | None
    label: str | None
    fence: int | None
    held_for: float | None
    remaining: float | None  # None for a key that never expires
    mode: str  # "exclusive", "shared", "semaphore:N", "foreign", or in a listing "newer"
    where: str | None = None  # "shop/stock.py:42 in reserve on MainThread"


@dataclass(frozen=True, slots=True)
class Waiter:
    token: str
    host: str
    pid: int
    label: str | None
    waiting_for: float
    mode: str
    where: str | None = None


@dataclass(frozen=True, slots=True)
class Wait:
    """One link of a cycle. Whoever is its `holder` is the `waiter` of the next link."""

    name: str
    waiter: Waiter
    holder: Holder


@dataclass(frozen=True, slots=True)
class Cycle:
    waits: tuple[Wait, ...]
    is_certain: bool  # that it cannot end by itself, so one of its members is about to get `Deadlock`


@dataclass(frozen=True, slots=True)
class LockInfo:
    name: str
    holders: tuple[Holder, ...]
    waiters: tuple[Waiter, ...]  # in their order
    cycle: Cycle | None = None  # of waits, that this lock is part of


@dataclass(frozen=True, slots=True)
class Party:
    """A process that took part in an `Event`, as it describes itself."""

    host: str
    pid: int
    label: str | None = None
    where: str | None = None
    user: str | None = None  # only of one that forces a release


@dataclass(frozen=True, slots=True)
class Event:
    """Something out of the ordinary that happened to a lock."""

    time: float  # in seconds since 1970, by the server's clock
    kind: str  # "force-release", "loss", "takeover", "deadlock" or "long-wait"
    name: str
    actor: Party  # who forced it, lost it, took it over, got `Deadlock`, or waited
    holder: Party | None = None  # whose hold was removed, or waited for
    detail: str | None = None
    more: int = 0  # further events of this kind in that process, which came too fast to be recorded
