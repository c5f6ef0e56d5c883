"""The public clients: the usual ones, over a quorum engine."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any, NoReturn

from ..aio import AsyncClient, AsyncLock
from ..core.client import BaseClient, LockType
from ..core.options import DEFAULT_TTL, EXCLUSIVE, Duration, Options, count
from ..core.settings import target_of
from ..sync import Client, Lock
from .engine import QuorumEngine, unsupported

RISKS = (
    "Redlock is deprecated: a process pause, a clock jump or a node that restarts empty can give two "
    "holders, and there is no fence to stop the stale one. Use Client or AsyncClient on a primary with "
    "replicas and check lease.fence, or pass acknowledge_risks=True"
)


class BaseQuorumClient(BaseClient[LockType]):
    _engine_type = QuorumEngine

    def __init__(
        self,
        nodes: Iterable[Any],
        *,
        acknowledge_risks: bool = False,
        prefix: str = "lock:",
        ttl: Duration = DEFAULT_TTL,
    ) -> None:
        """`nodes` are URLs or redis-py clients of three or more independent servers."""
        if isinstance(nodes, str) or hasattr(nodes, "execute_command"):
            raise TypeError("nodes must be a list of URLs or redis-py clients")
        targets = tuple(target_of(node, self._asynchronous) for node in nodes)
        count("the number of nodes", len(targets), 3, 99)
        addresses = [str(target) for target in targets]
        if repeated := next((each for each in addresses if addresses.count(each) > 1), None):
            raise ValueError(f"{repeated} is listed twice; each node must be a server of its own")
        self._configure(targets, prefix, ttl, replicas=0)
        if not acknowledge_risks:
            # Python's default filters show a DeprecationWarning only when it comes from __main__.
            caller = sys._getframe(1)
            where = caller.f_code.co_filename, caller.f_lineno
            warnings.warn_explicit(RISKS, DeprecationWarning, *where, module="__main__")

    def lock_all(self, *_arguments: Any, **_options: Any) -> NoReturn:
        raise unsupported("lock_all()")

    def _options(self, limit: int | None, options: Any) -> Options:
        checked = super()._options(limit, options)
        if checked.mode != EXCLUSIVE:
            raise unsupported("a shared lock or semaphore")
        return checked


class QuorumClient(BaseQuorumClient[Lock], Client):
    """Redlock for threads: exclusive locks, without fences or a queue."""


class AsyncQuorumClient(BaseQuorumClient[AsyncLock], AsyncClient):
    """Redlock for asyncio: exclusive locks, without fences or a queue."""
