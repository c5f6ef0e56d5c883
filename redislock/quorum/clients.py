"""The public clients: the usual ones, over a quorum engine."""

import itertools
import sys
import warnings
from collections.abc import Iterable
from types import EllipsisType
from typing import Any, Never, NoReturn

from ..api.base_client import BaseClient, LockType
from ..api.base_lease import D
from ..api.client import AsyncClient, Client
from ..api.lock import AsyncLock, Lock
from ..drivers.awaiting import AsyncDriver
from ..drivers.redis_py import target_of
from ..drivers.threads import ThreadDriver
from ..locks import mistakes
from ..locks.keys import Keyspace
from ..locks.options import DEFAULT_TTL, EXCLUSIVE, Duration, LeaseOptions, Options, count
from ..locks.session import Config
from ..transport import DEFAULT_GRACE, Caution
from .servers import Quorum, unsupported

MOST_NODES = 99
RISKS = (
    "Redlock is deprecated: a process pause, a clock jump or a node that loses its data can give two "
    "holders, and there is no fence to stop the stale one. Use Client or AsyncClient on a primary with "
    "replicas and check lease.fence, or pass acknowledge_risks=True"
)


class BaseQuorumClient(BaseClient[D, LockType]):
    def __init__(
        self,
        nodes: Iterable[Any],
        *,
        acknowledge_risks: bool = False,
        prefix: str | EllipsisType = ...,
        ttl: Duration = DEFAULT_TTL,
        restart_grace: Duration = DEFAULT_GRACE,
        allow_eviction: bool = False,
        **unknown: Never,
    ) -> None:
        """`nodes` are URLs or redis-py clients of three or more independent servers."""
        if unknown:
            known = ("acknowledge_risks", "prefix", "ttl", "restart_grace", "allow_eviction")
            raise mistakes.unknown(unknown, known, f"{type(self).__name__}()")
        if isinstance(nodes, str) or hasattr(nodes, "execute_command"):
            raise TypeError("nodes must be a list of URLs or redis-py clients")
        nodes = list(itertools.islice(nodes, MOST_NODES + 1))
        super().__init__(
            nodes,
            prefix=prefix,
            ttl=ttl,
            replicas=0,
            restart_grace=restart_grace,
            allow_eviction=allow_eviction,
        )
        self._urls = nodes if all(isinstance(node, str) for node in nodes) else None
        self._settings["acknowledge_risks"] = True
        del self._settings["replicas"]
        if not acknowledge_risks:
            # Python's default filters show a DeprecationWarning only when it comes from __main__.
            caller = sys._getframe(1)
            where = caller.f_code.co_filename, caller.f_lineno
            warnings.warn_explicit(RISKS, DeprecationWarning, *where, module="__main__")

    def _configure(self, nodes: Any, keyspace: Keyspace, caution: Caution) -> Config:
        targets = tuple(target_of(node, self._asynchronous) for node in nodes)
        count("the number of nodes", len(targets), 3, MOST_NODES)
        addresses = [str(target) for target in targets]
        if repeated := next((each for each in addresses if addresses.count(each) > 1), None):
            raise ValueError(f"{repeated} is listed twice; each node must be a server of its own")
        return Config(targets, keyspace, caution, Quorum)

    def lock_all(self, *_arguments: Any, **_options: Any) -> NoReturn:
        raise unsupported("lock_all()")

    def _options(self, limit: int | None, options: LeaseOptions) -> Options:
        checked = super()._options(limit, options)
        if checked.mode != EXCLUSIVE:
            raise unsupported("a shared lock or semaphore")
        if checked.confirm_release is False:
            raise unsupported("confirm_release=False")
        if checked.takeover:
            raise unsupported("takeover")
        return checked


BaseQuorumClient.__init__.__qualname__ = "QuorumClient.__init__"  # which Python shows for a missing argument


class QuorumClient(BaseQuorumClient[ThreadDriver, Lock], Client):
    """Redlock for threads: exclusive locks, without fences or a queue."""


class AsyncQuorumClient(BaseQuorumClient[AsyncDriver, AsyncLock], AsyncClient):
    """Redlock for asyncio and trio: exclusive locks, without fences or a queue."""
