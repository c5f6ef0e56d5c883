"""A Redis client without I/O: requests, connections, routing, replicas, subscriptions. It knows no lock."""

from .client import Transport, unavailable
from .endpoints import Endpoint, Network, Peer, Target
from .failures import DOUBTED, DOWN, HUNG_UP, LOCAL, REFUSED, SILENT, Failure
from .node import Shard
from .requests import RAW, REPLY_TIMEOUT, SLOTS, Kind, Request, Script, slot_of
from .site import Caution, Site
from .trust import DEFAULT_GRACE, Grace, Run

__all__ = [
    "DEFAULT_GRACE", "DOUBTED", "DOWN", "HUNG_UP", "LOCAL", "RAW", "REFUSED", "REPLY_TIMEOUT", "SILENT",
    "SLOTS", "Caution", "Endpoint", "Failure", "Grace", "Kind", "Network", "Peer", "Request", "Run",
    "Script", "Shard", "Site", "Target", "Transport", "slot_of", "unavailable",
]  # fmt: skip
