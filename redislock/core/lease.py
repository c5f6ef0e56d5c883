"""What a caller has while it holds a lock. Nothing here talks to Redis."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from ..errors import LockError, LockLost
from .clock import now
from .holds import Hold
from .keys import Place
from .options import Options
from .runtime import log

if TYPE_CHECKING:
    from .engine import Engine


class BaseLease:
    """One acquisition. Any thread or task may use it."""

    __slots__ = (
        "__weakref__", "_ended", "_engine", "_granted_at", "_holds", "_interrupt", "_loss",
        "_options", "_own_block", "_places", "_registry", "_trace",
    )  # fmt: skip

    _observe: ClassVar[Callable[[BaseLease], Any] | None] = None  # set by redislock.telemetry

    def __init__(self, engine: Engine, places: tuple[Place, ...], options: Options) -> None:
        self._engine, self._places, self._options = engine, places, options
        self._holds: list[Hold] = []
        self._granted_at = 0.0
        self._ended = False
        self._loss: str | None = None
        self._interrupt: Callable[[], object] | None = None  # cancels the body of an `async with`
        self._registry: dict[Any, Any] | None = None  # where Lock.release() looks for it
        self._own_block: Any = None
        self._trace: Any = BaseLease._observe and places and BaseLease._observe(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {describe(self._places)}>"

    @property
    def name(self) -> str:
        """The lock's name; the first in order, for `lock_all`."""
        return self._places[0].name

    @property
    def token(self) -> str:
        """What `inspect` shows for this holder and `force_release` accepts; of `name`, for `lock_all`."""
        return next(h.owner for h in self._holds if h.place.name == self.name).partition(b" ")[0].decode()

    @property
    def fence(self) -> int:
        """A number above that of every earlier grant of this name."""
        if len(self._holds) > 1:
            raise LockError(f"{describe(self._places)} has a fence for each name: use `fences`")
        self._engine.require("a fence")
        return self._holds[0].fence

    @property
    def fences(self) -> dict[str, int]:
        self._engine.require("a fence")
        return dict(sorted((hold.place.name, hold.fence) for hold in self._holds))

    @property
    def lost(self) -> bool:
        """Whether the lease ended before its release. Once true, it stays true."""
        if self._loss is None and not self._ended:
            moment = now()
            for hold in self._holds:
                if moment >= hold.deadline:
                    with self._engine.runtime.mutex:
                        self._engine.expire(hold)
        return self._loss is not None

    @property
    def held(self) -> bool:
        return not self.lost and not self._ended

    @property
    def remaining(self) -> float:
        """Seconds for which the lease is safe even if no renewal succeeds."""
        return max(0.0, min(hold.deadline for hold in self._holds) - now()) if self.held else 0.0

    def check(self) -> None:
        """Raises `LockLost` unless the lease is held. It asks no server."""
        if self.lost:
            raise LockLost(self._loss)
        if self._ended:
            raise LockLost(f"{describe(self._places)} has been released; acquire it again")

    def _lose(self, hold: Hold, cause: str) -> None:
        if self._loss is not None:
            return
        self._loss = (
            f"lock {hold.place.name!r} was lost: {cause}; treat the work done under it as unprotected"
        )
        if self._granted_at:
            self._engine.counts.lost += 1
            log.warning("%s", self._loss)
            if self._interrupt:
                self._interrupt()
            if self._options.on_lost:
                self._engine.runtime.notify(self._options.on_lost, self)
            if self._trace:
                self._engine.runtime.in_thread(self._end_trace)

    def _end_trace(self) -> None:
        """Never under the mutex: an exporter may block."""
        if self._trace and self._granted_at:
            self._trace.ended(self._loss)

    def _only_hold(self, method: str) -> Hold:
        self._engine.require(f"{method}()")
        if len(self._holds) > 1:
            raise LockError(f"{method}() needs a lease on one name, not {describe(self._places)}")
        self.check()
        return self._holds[0]


def describe(places: tuple[Place, ...]) -> str:
    return f"lock {places[0].name!r}" + (f" and {len(places) - 1} more" if len(places) > 1 else "")
