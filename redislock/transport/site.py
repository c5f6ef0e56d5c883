"""What all parts of one transport share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakSet

from ..runtime import Runtime, log
from .endpoints import Network, Target
from .failures import Failure
from .requests import Script


class Listener(Protocol):
    """Hears one channel."""

    def pushed(self, message: bytes) -> None: ...
    def disconnected(self) -> None:
        """A subscription has ended, so messages may be missed from now on."""

    def tick(self) -> None:
        """About every second, unless this process is held up."""


class Owner(Protocol):
    """Whoever uses the transport. It has a channel of its own, on which scripts reach it."""

    channel: bytes

    @property
    def needs_pushes(self) -> bool: ...
    def shard_channel(self, slot: int) -> bytes: ...
    def server_key(self, slot: int) -> bytes: ...
    def pushed(self, message: bytes) -> None: ...
    def disconnected(self) -> None:
        """A subscription has ended, so the server may take us for gone."""

    def recheck(self, affected: Callable[[int], bool]) -> None:
        """A push or a reply may have been missed in those slots."""


@dataclass(frozen=True)
class Caution:
    """How far to go in checking a server."""

    replicas: int | None  # the acknowledgements to demand; None is "auto"
    restart_grace: float
    allow_eviction: bool
    usual_ttl: float
    record: Script  # lua/v1/server.lua


@dataclass
class Site:
    runtime: Runtime
    network: Network
    target: Target
    caution: Caution
    owner: Owner
    listeners: dict[bytes, WeakSet[Listener]] = field(default_factory=dict)  # by channel
    has_connected: bool = False
    _logged: set[str] = field(default_factory=set)

    @property
    def needs_pushes(self) -> bool:
        return self.owner.needs_pushes or bool(self.listeners)

    def tell_listeners_of_gap(self) -> None:
        for listeners in self.listeners.values():
            for listener in listeners:
                listener.disconnected()

    def log_once(self, command: str, failure: Failure, consequence: str) -> None:
        if command not in self._logged:
            self._logged.add(command)
            log.warning("%s refuses %s, so %s (%s)", self.target, command, consequence, failure.message)
