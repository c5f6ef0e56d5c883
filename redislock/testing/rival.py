"""Another holder of a lock, with connections of its own, as another process would have."""

import contextlib
from dataclasses import replace

from ..api.client import AsyncClient, Client
from ..api.lease import Lease
from ..errors import LockLost
from ..locks.keys import Keyspace
from ..locks.options import LockOptions, shown
from ..locks.session import Config
from ..transport import Caution

LONGEST_WAIT = 1.0  # for a release that is on its way


class _Twin(Client):
    """A sync client for the servers of any other."""

    def _configure(self, model: Config, _keyspace: Keyspace, _caution: Caution) -> Config:
        self._keyspace = model.keyspace
        return replace(model, dropped=False)


class Holding:
    """What `held_by_other` returns."""

    def __init__(self, client: Client | AsyncClient, name: str, options: LockOptions) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise TypeError(f"held_by_other takes a redislock.Client or AsyncClient, not {shown(client)}")
        self._client, self._name = client, name
        self._options: LockOptions = {"label": "held_by_other", "timeout": LONGEST_WAIT, **options}
        client.lock(name, **self._options)  # a mistake shows here
        self._entered: list[contextlib.ExitStack] = []

    def __enter__(self) -> Lease:
        with contextlib.ExitStack() as stack:
            twin = stack.enter_context(_Twin(self._client._found(), ttl=self._client._ttl))
            lease = twin.lock(self._name, **self._options).acquire()  # no block, so the test's own can nest
            stack.callback(_release, lease)
            self._entered.append(stack.pop_all())
        return lease

    def __exit__(self, *_exception: object) -> None:
        self._entered.pop().close()

    async def __aenter__(self) -> Lease:
        return self.__enter__()

    async def __aexit__(self, *_exception: object) -> None:
        self.__exit__()


def _release(lease: Lease) -> None:
    with contextlib.suppress(LockLost):  # the test may have forced it, or let it expire
        lease.release()
