"""The locks of a `Client()`. They may be made before `configure` has given the prefix and the ttl."""

from ..drivers.awaiting import AsyncDriver
from ..drivers.threads import ThreadDriver
from ..locks.keys import LockKeys
from ..locks.options import LeaseOptions, Options
from .base_lease import D
from .blocks import L, Registry
from .lease import AsyncLease, Lease
from .lock import AsyncLock, BaseLock, Lock, Maker


class OpenOptions(Options):
    """Options that remember what was given, to be made again under another default ttl."""

    __slots__ = ("given", "limit")

    def __init__(self, default_ttl: float, limit: int | None, given: LeaseOptions) -> None:
        super().__init__(default_ttl, limit, **given)
        self.limit, self.given = limit, given


class _Following(BaseLock[D, L]):
    """Makes its keys and options again whenever its client's settings have changed."""

    def __init__(self, client: Maker[D], keys: tuple[LockKeys, ...], options: Options) -> None:
        assert isinstance(options, OpenOptions)
        self._client, self._open = client, Registry()
        self._made: tuple[object, tuple[LockKeys, ...], OpenOptions] = None, keys, options

    def __repr__(self) -> str:
        return super().__repr__().replace("Following", "", 1)

    def _current(self) -> tuple[object, tuple[LockKeys, ...], OpenOptions]:
        defaults, (made_under, keys, options) = self._client._defaults, self._made
        if made_under is not defaults:
            keys = self._client._keys(each.name for each in keys)
            self._made = defaults, keys, OpenOptions(defaults.ttl, options.limit, options.given)
        return self._made

    @property
    def _keys(self) -> tuple[LockKeys, ...]:  # type: ignore[override]
        return self._current()[1]

    @property
    def _options(self) -> Options:  # type: ignore[override]
        return self._current()[2]


class FollowingLock(_Following[ThreadDriver, Lease], Lock):
    pass


class FollowingAsyncLock(_Following[AsyncDriver, AsyncLease], AsyncLock):
    pass
