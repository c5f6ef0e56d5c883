"""The errors, split by who must act. Only the message is in `args`, so each pickles."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .info import Holder


class LockError(Exception):
    """Base of every error that redislock raises about a lock."""


class LockTimeout(LockError):
    """Someone else held the lock for the whole wait. Try later, or wait longer."""

    def __init__(
        self,
        *args: object,
        name: str = "",
        holders: tuple[Holder, ...] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(*args)
        self.name = name
        self.holders = holders  # as the wait ended; of many sharers, the first 20
        self.retry_after = retry_after  # from a rate limit: the seconds until it has room


class LockUnavailable(LockError):
    """Redis could not be reached, or refused. This says nothing about who holds the lock."""

    _may_pass = True  # by itself, unlike a wrong password or a missing right


class LockLost(LockError):
    """The lease ended before its release, so someone else may have held the lock meanwhile."""

    def __init__(self, *args: object, name: str = "") -> None:
        super().__init__(*args)
        self.name = name


class Deadlock(LockError):
    """The wait could never end: its own caller holds the lock, or it is part of a cycle of waits."""
