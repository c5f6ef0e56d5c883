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


@dataclass(frozen=True, slots=True)
class Waiter:
    token: str
    host: str
    pid: int
    label: str | None
    waiting_for: float
    mode: str


@dataclass(frozen=True, slots=True)
class LockInfo:
    name: str
    holders: tuple[Holder, ...]
    waiters: tuple[Waiter, ...]  # in their order
