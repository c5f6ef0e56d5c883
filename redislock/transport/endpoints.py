"""Where the servers are, and what a driver gives the transport to reach them."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ..runtime import Source
from .failures import Failure
from .resp import Reply


@dataclass(frozen=True, repr=False)
class Endpoint:
    """How to connect to one server. Its text is the address, and never a password."""

    connection_class: Any  # redis-py's, with its settings; only the drivers' adapter uses them
    settings: dict[str, Any]

    def __repr__(self) -> str:
        return str(self.settings.get("path") or "{}:{}".format(*self.address))

    @property
    def address(self) -> tuple[str, int]:
        return self.settings.get("host", "localhost"), int(self.settings.get("port", 6379))

    @property
    def connect_timeout(self) -> float:
        """The user's own, or 0."""
        return float(self.settings.get("socket_connect_timeout") or 0)

    def at(self, host: str, port: int) -> "Endpoint":
        return replace(self, settings={**self.settings, "host": host, "port": port})


@dataclass(frozen=True)
class Target:
    """One Redis deployment: a server, a cluster, or the primary that some Sentinels name."""

    seeds: tuple[Endpoint, ...]
    sentinels: tuple[Endpoint, ...] = ()
    service: str = ""
    # The user's translation of the addresses that servers announce.
    remap: Callable[[tuple[str, int]], tuple[str, int]] | None = field(default=None, repr=False)

    @property
    def identity(self) -> str:
        return f"{self}/{self.database}"

    def __str__(self) -> str:
        return f"Sentinel service {self.service!r}" if self.sentinels else str(self.seeds[0])

    @property
    def database(self) -> int:
        return int(self.seeds[0].settings.get("db") or 0)

    def decoded(self, reply: Reply) -> Reply:
        """The reply as text, if the user's own client decodes."""
        settings = self.seeds[0].settings
        if isinstance(reply, list):
            return [self.decoded(item) for item in reply]
        if isinstance(reply, bytes) and settings.get("decode_responses"):
            return reply.decode(settings.get("encoding", "utf-8"), settings.get("encoding_errors", "strict"))
        return reply


class Wire(Source, Protocol):
    """A driver's socket, from the first attempt to connect to its end. After `close` it calls no peer."""

    def has_hung_up(self) -> bool:
        """Whether there is something to read, though nothing is owed."""

    def close(self) -> None: ...


class Peer(Protocol):
    """The transport's end of a wire."""

    @property
    def queue(self) -> Sized:
        """What waits to be sent."""

    def connected(self) -> None: ...
    def take(self) -> tuple[bytes, int]:
        """The next bytes to send (none if nothing waits), and how many replies they are owed."""

    def hearing(self) -> None:
        """A part of a reply has come. It needs no mutex."""

    def received(self, replies: Sequence[Reply]) -> None: ...
    def failed(self, failure: Failure) -> None: ...


class Network(Protocol):
    most_connections: int  # of one kind to one server

    def connect(self, endpoint: Endpoint, peer: Peer, timeout: float, listens: bool = False) -> Wire:
        """Starts to connect, with `timeout` for each step. One that `listens` is always reading."""
