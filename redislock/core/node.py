"""One Redis server, and this client's few connections to it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .calls import DOWN, Call, Failure
from .clock import now
from .link import Link
from .listener import Listener
from .replicas import Replicas
from .settings import Endpoint

if TYPE_CHECKING:
    from .topology import Topology

FAR = 0.0004  # a best round trip above this is worth more connections; below it, larger batches
ENOUGH_BATCHES = 50  # to trust that figure


class Node:
    def __init__(self, topology: Topology, endpoint: Endpoint) -> None:
        self.topology, self.endpoint = topology, endpoint
        self.runtime = topology.runtime
        self.reset_at = 0.0
        # Calls that need a WAIT have links of their own, so that no release queues behind one.
        self.links, self.waiting_links = [Link(self)], [Link(self, waits=True)]
        self._batches, self._round_trip = 0, math.inf
        self.listener = Listener(self)
        self.replicas = Replicas(self, topology.replicas)

    def link_for(self, call: Call) -> Link:
        if call.link:
            return call.link
        lanes = self.waiting_links if call.durable and self.replicas.waits else self.links
        link = lanes[0]
        if not link.flight or self._round_trip < FAR or self._batches < ENOUGH_BATCHES:
            return link
        # A link with one batch in flight at a time would make this call wait a round trip for its turn.
        link = min(lanes, key=Link.busy_since)
        if link.flight and len(lanes) < self.runtime.lanes:
            lanes.append(link := Link(self, link.waits))
        return link

    def timed(self, round_trip: float) -> None:
        self._batches += 1
        if round_trip < self._round_trip:
            self._round_trip = round_trip

    def busy_links(self) -> list[Link]:
        return [link for link in (*self.links, *self.waiting_links) if link.queue or link.flight]

    def connected(self) -> None:
        self.topology.has_connected = True

    def reset(self, failure: Failure) -> None:
        """Drops every connection: after a failure the same address may lead to another server."""
        self.reset_at = now()
        links = (*self.links, *self.waiting_links)
        was_connected = any(link.ready for link in links)
        calls = [call for link in links for call in link.drop(failure)]
        self.replicas.forget()
        if was_connected:
            self.listener.restart()
        for call in calls:
            call.finish()
        if was_connected:
            self.topology.audience.recheck(self)

    def drop_if_idle(self) -> None:
        """A blocking socket that nobody reads does not show that its server has gone."""
        if not self.busy_links():
            for link in (*self.links, *self.waiting_links):
                link.drop(Failure(DOWN, "idle"))
            self.replicas.forget()

    def close(self, failure: Failure) -> None:
        self.listener.close()
        self.reset(failure)
