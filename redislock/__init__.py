"""Fair, fenced, self-renewing distributed locks on Redis.

with redislock.lock("product:10001") as lease:
    save(row, fence=lease.fence)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import Deadlock, LockError, LockLost, LockTimeout, LockUnavailable

__version__ = "0.2.0"  # as in pyproject.toml

if TYPE_CHECKING:
    from .api.client import AsyncClient, Client
    from .api.election import AsyncElection, Election
    from .api.lease import AsyncLease, Lease
    from .api.lock import AsyncLock, Lock
    from .api.skipping import SkippingLock
    from .api.toplevel import AnyLock, configure, current_lease, lock
    from .coordination.latch import AsyncLatch, Latch
    from .coordination.rate_limit import AsyncRateLimit, RateLimit
    from .info import Cycle, Event, Holder, LockInfo, Party, Wait, Waiter
    from .locks.options import LeaseOptions, LockOptions, WaitOptions
    from .quorum import AsyncQuorumClient, QuorumClient
else:
    # Loaded on first use: importing redis-py takes longer than the CLI may take to show its help.
    _HOMES = {
        ".api.client": ("AsyncClient", "Client"),
        ".api.election": ("AsyncElection", "Election"),
        ".api.lease": ("AsyncLease", "Lease"),
        ".api.lock": ("AsyncLock", "Lock"),
        ".api.skipping": ("SkippingLock",),
        ".api.toplevel": ("AnyLock", "configure", "current_lease", "lock"),
        ".coordination.latch": ("AsyncLatch", "Latch"),
        ".coordination.rate_limit": ("AsyncRateLimit", "RateLimit"),
        ".info": ("Cycle", "Event", "Holder", "LockInfo", "Party", "Wait", "Waiter"),
        ".locks.options": ("LeaseOptions", "LockOptions", "WaitOptions"),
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
    "AnyLock",
    "AsyncClient",
    "AsyncElection",
    "AsyncLatch",
    "AsyncLease",
    "AsyncLock",
    "AsyncQuorumClient",
    "AsyncRateLimit",
    "Client",
    "Cycle",
    "Deadlock",
    "Election",
    "Event",
    "Holder",
    "Latch",
    "Lease",
    "LeaseOptions",
    "Lock",
    "LockError",
    "LockInfo",
    "LockLost",
    "LockOptions",
    "LockTimeout",
    "LockUnavailable",
    "Party",
    "QuorumClient",
    "RateLimit",
    "SkippingLock",
    "Wait",
    "WaitOptions",
    "Waiter",
    "__version__",
    "configure",
    "current_lease",
    "lock",
]  # fmt: skip
