"""One Redis server, and this client's three connections to it at most."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .calls import DOWN, Call, Failure
from .clock import now
from .link import Link
from .listener import Listener
from .replicas import Replicas
from .settings import Endpoint

if TYPE_CHECKING:
    from .topology import Topology


class Node:
    def __init__(self, topology: Topology, endpoint: Endpoint) -> None:
        self.topology, self.endpoint = topology, endpoint
        self.runtime = topology.runtime
        self.reset_at = 0.0
        self.link = Link(self)
        self.waiting_link = Link(self, waits=True)  # apart, so that no release queues behind a WAIT
        self.listener = Listener(self)
        self.replicas = Replicas(self, topology.replicas)

    def link_for(self, call: Call) -> Link:
        return self.waiting_link if call.durable and self.replicas.waits else self.link

    def connected(self) -> None:
        self.topology.has_connected = True

    def reset(self, failure: Failure) -> None:
        """Drops every connection: after a failure the same address may lead to another server."""
        self.reset_at = now()
        was_connected = self.link.ready or self.waiting_link.ready
        calls = self.link.drop(failure) + self.waiting_link.drop(failure)
        self.replicas.forget()
        if was_connected:
            self.listener.restart()
        for call in calls:
            call.finish()
        if was_connected:
            self.topology.audience.recheck(self)

    def drop_if_idle(self) -> None:
        """A blocking socket that nobody reads does not show that its server has gone."""
        if not any(link.queue or link.flight for link in (self.link, self.waiting_link)):
            for link in (self.link, self.waiting_link):
                link.drop(Failure(DOWN, "idle"))
            self.replicas.forget()

    def close(self, failure: Failure) -> None:
        self.listener.close()
        self.reset(failure)
