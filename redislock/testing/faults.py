"""Things that go wrong, on demand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

if TYPE_CHECKING:
    from ..api.client import AsyncClient, Client
    from ..api.lease import AsyncLease, Lease
    from ..locks.options import LockOptions
    from .rival import Holding


def held_by_other(client: Client | AsyncClient, name: str, **options: Unpack[LockOptions]) -> Holding:
    """For `with` or `async with`: someone else holds `name` on the server of `client`, with its prefix.

    It takes a lock's options, and gives the other holder's lease, which is a sync one.
    """
    from .rival import Holding  # here, because pytest imports this file for every project

    return Holding(client, name, options)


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
