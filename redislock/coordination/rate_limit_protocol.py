"""A rate limit's requests, and the types of their replies."""

import math
from typing import NamedTuple

from ..locks.keys import Keyspace, encode_name
from ..locks.protocol import is_positive
from ..locks.scripts import load
from ..transport import RAW, REPLY_TIMEOUT, Kind, Request, slot_of
from ..transport.resp import Reply, evalsha, pack_words, template

ADMIT, LEAVE = load("rate_limit", "rate_limit"), load("rate_limit_leave", "rate_limit_leave")
NO_WAIT, NO_PLACE_YET = b"", b"0"
LONGEST_QUIET = 60.0  # after an eviction; else that of any key would stop a daily limit for a day


class Full(NamedTuple):
    place: bytes  # in the queue; sent again, it outlasts a pause or a failover
    turn_in: float
    look_in: float  # 0 if the queue was too long to tell
    resent: bool  # an earlier copy of the request may have got in, or may yet


def _read(reply: Reply, sent_at: float, resent: bool) -> float | Full:
    return sent_at if reply == 1 else Full(reply[0], int(reply[1]) / 1e6, int(reply[2]) / 1e6, resent)


_ADMIT = Kind(_read, ADMIT, needs_replicas=is_positive, grants=True)
_LEAVE = Kind(RAW.read, LEAVE)
_ADMITTING = evalsha(ADMIT.sha, 3, 4) + b"%b" + template(b"%b") + b"%b" + template(b"%b")


class Rule:
    """One name, limit and window, packed once for every request."""

    __slots__ = ("_keys", "_lasts", "_numbers", "keyspace", "limit", "name", "per", "slot")

    def __init__(self, keyspace: Keyspace, name: str, limit: int, per: float) -> None:
        self.keyspace, self.name, self.limit, self.per = keyspace, name, limit, per
        encoded = encode_name(name, "a rate limit's name")
        self.slot = slot_of(keyspace.prefix + encoded)
        stem = keyspace.stem(self.slot)
        kinds = b"rate:", b"rate-rules:", b"rate-queue:"
        self._keys = pack_words(tuple([stem + kind + encoded for kind in kinds]))
        self._numbers = pack_words((b"%d" % limit, b"%d" % math.ceil(per * 1e6)))
        self._lasts = min(per, LONGEST_QUIET)

    def admit(self, token: bytes, place: bytes) -> Request[float | Full]:
        """If it gets in, the reply is when the request was sent."""
        payload = _ADMITTING % (self._keys, len(token), token, self._numbers, len(place), place)
        return Request(_ADMIT, self.slot, payload, REPLY_TIMEOUT, self._lasts)

    def leave(self, token: bytes) -> Request[object]:
        return Request(_LEAVE, self.slot, evalsha(LEAVE.sha, 3, 1) + self._keys + pack_words((token,)))
