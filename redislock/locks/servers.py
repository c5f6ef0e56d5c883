"""What a session needs of its servers. One deployment gives it directly, and a quorum by vote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..errors import LockUnavailable
from ..runtime import Steps
from ..transport import Failure, Grace, Request, Script, Transport
from .keys import LockKeys
from .protocol import Busy, Incompatible, Released
from .records import Reading
from .state import LeaseState

# Given the index of a renewal and a server's grace: the request that writes it back, if any may.
Restore = Callable[[int, Grace], Request[bool] | None]


@dataclass(slots=True)
class Counts:
    acquired: int = 0
    waited: int = 0
    timed_out: int = 0
    unavailable: int = 0
    renewed: int = 0
    released: int = 0
    lost: int = 0


class Servers(Protocol):
    @property
    def transports(self) -> Sequence[Transport]: ...
    def only(self, feature: str) -> Transport:
        """The one deployment. A quorum raises, because it cannot give that feature."""

    def take(self, lease: LeaseState, keys: LockKeys, deadline: float) -> Steps[Busy | Incompatible | None]:
        """Gives the lease a held claim and returns None, or returns the reply that ended the wait."""

    def renew(
        self, requests: Sequence[Request[bool]], until: float, restore: Restore
    ) -> Steps[list[bool | Failure]]: ...
    def release(
        self, requests: Sequence[Request[Released]], until: float
    ) -> Steps[list[Released | Failure]]: ...
    def release_one(self, request: Request[Released], until: float) -> Steps[Released | Failure]: ...
    def force(self, requests: Sequence[Request[bool]], until: float) -> Steps[list[bool | Failure]]: ...
    def read(self, locks: Sequence[LockKeys]) -> Steps[list[Reading | None]]: ...
    def primaries(self) -> Steps[list[tuple[Transport, int]]]:
        """Each as a transport and one of its slots."""

    def unavailable(self, doing: str, failure: Failure, script: Script | None = None) -> LockUnavailable: ...
