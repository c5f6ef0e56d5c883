"""Fair, fenced, self-renewing distributed locks on Redis.

with redislock.lock("product:10001") as lease:
    save(row, fence=lease.fence)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import Deadlock, LockError, LockLost, LockTimeout, LockUnavailable
from .info import Holder, LockInfo, Waiter

if TYPE_CHECKING:
    from .api.blocks import current_lease
    from .api.client import AsyncClient, Client
    from .api.election import AsyncElection, Election
    from .api.lease import AsyncLease, Lease
    from .api.lock import AsyncLock, Lock
    from .api.toplevel import configure, lock
    from .coordination.latch import AsyncLatch, Latch
    from .coordination.rate_limit import AsyncRateLimit, RateLimit
    from .quorum import AsyncQuorumClient, QuorumClient
else:
    # Loaded on first use: importing redis-py takes longer than the CLI may take to show its help.
    _HOMES = {
        ".api.blocks": ("current_lease",),
        ".api.client": ("AsyncClient", "Client"),
        ".api.election": ("AsyncElection", "Election"),
        ".api.lease": ("AsyncLease", "Lease"),
        ".api.lock": ("AsyncLock", "Lock"),
        ".api.toplevel": ("configure", "lock"),
        ".coordination.latch": ("AsyncLatch", "Latch"),
        ".coordination.rate_limit": ("AsyncRateLimit", "RateLimit"),
        ".quorum": ("AsyncQuorumClient", "QuorumClient"),
    }

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(home, __name__), name)
                return globals()[name]
        raise AttributeError(f"module 'redislock' has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "AsyncClient", "AsyncElection", "AsyncLatch", "AsyncLease", "AsyncLock", "AsyncQuorumClient",
    "AsyncRateLimit", "Client", "Deadlock", "Election", "Holder", "Latch", "Lease", "Lock", "LockError",
    "LockInfo", "LockLost", "LockTimeout", "LockUnavailable", "QuorumClient", "RateLimit", "Waiter",
    "configure", "current_lease", "lock",
]  # fmt: skip
