"""Things that go wrong, on demand."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..api.lease import AsyncLease, Lease


def make_lost(lease: Lease | AsyncLease) -> None:
    """Ends a lease as a real loss would: `lost` turns true at once, `on_lost` runs, and the lock is freed.

    Call it on the event loop of an async lease.
    """
    with lease._driver.mutex:
        lease.check()
        for claim in lease._state.claims:
            claim.waive_min_hold()
            claim.lose("a test made it so")
        lease._session.cleanup.undo(lease._state.claims)
