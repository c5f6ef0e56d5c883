"""One primary, asked directly over the client's own connection to it."""

import itertools
import secrets
from functools import cached_property
from typing import Any

from ...api.client import Client
from ...transport.client import Transport
from ...transport.failures import Failure
from ...transport.node import Node
from ...transport.resp import Word, encode


class Primary:
    def __init__(self, client: Client, transport: Transport, node: Node) -> None:
        self.client, self.transport, self.node = client, transport, node

    def __str__(self) -> str:
        return str(self.node.endpoint)

    def ask(self, *command: Word) -> Any:
        """The reply, or None if the server refuses the command. Raises if the server cannot be used."""
        reply = self.client._run(lambda _: self.node.ask(*map(encode, command)))
        if not isinstance(reply, Failure):
            return reply
        if reply.unsupported:
            return None
        raise self.transport.unavailable(f"run {command[0]!s}", reply)

    @cached_property
    def info(self) -> dict[str, str]:
        """Empty if INFO is refused."""
        lines = (self.ask("INFO") or b"").decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def setting(self, name: str) -> str | None:
        reply = self.ask("CONFIG", "GET", name)
        return reply[1].decode() if reply else None

    def unused_name(self) -> str:
        """Of a lock that would live on this primary."""
        stem = f"redislock-doctor:{secrets.token_hex(8)}"
        return next(name for number in itertools.count() if self.serves(name := f"{stem}:{number}"))

    def serves(self, name: str) -> bool:
        return self.transport.shard(self.client._keyspace.keys(name).slot) is self.node


def primaries_of(client: Client) -> list[Primary]:
    """Those that can hold locks: a hash tag in the prefix puts all of them on one shard."""
    transport = client._run(lambda session: session.servers.primaries())[0][0]
    primaries = [Primary(client, transport, node) for node in transport.topology.primaries()]
    return [each for each in primaries if b"{" not in client._keyspace.prefix or each.serves("any")]
