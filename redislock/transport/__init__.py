"""A Redis client without I/O: requests, connections, routing, replicas, subscriptions. It knows no lock."""

from .client import Transport, unavailable
from .endpoints import Endpoint, Network, Peer, Target
from .failures import DOWN, HUNG_UP, LOCAL, REFUSED, SILENT, Failure
from .node import Shard
from .replicas import FAILING_OVER
from .requests import RAW, REPLY_TIMEOUT, SLOTS, Kind, Request, Script, slot_of
from .site import Site

__all__ = [
    "DOWN", "FAILING_OVER", "HUNG_UP", "LOCAL", "RAW", "REFUSED", "REPLY_TIMEOUT", "SILENT", "SLOTS",
    "Endpoint", "Failure", "Kind", "Network", "Peer", "Request", "Script", "Shard", "Site", "Target",
    "Transport", "slot_of", "unavailable",
]  # fmt: skip
