"""Things that go wrong, on demand."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..core.lease import BaseLease


def make_lost(lease: BaseLease) -> None:
    """Ends a lease as a real loss would: `lost` turns true at once, `on_lost` runs, and the lock is freed.

    Call it on the event loop of an async lease.
    """
    from ..core.release import undo  # here, so that a test run which takes no lock does not load redis-py

    engine = lease._engine
    with engine.runtime.mutex:
        lease.check()
        for hold in lease._holds:
            hold.rests_until = 0.0
            engine.lose(hold, "a test made it so")
        engine.runtime.spawn(undo(engine, lease._holds))
