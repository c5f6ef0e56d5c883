"""The ways in which a request fails. A failure is a value, and becomes an exception only when we give up."""

import re
from typing import NamedTuple, final

# Our own codes. Redis's are in capitals.
DOWN = "down"  # the connection failed
SILENT = "silent"  # it owed a reply for too long
UNREPLICATED = "unreplicated"  # too few replicas have the write
AGAIN = "again"  # we have just learned how to ask: send it again at once
REFUSED = "refused"  # no retry will help

_TRANSIENT = {DOWN, SILENT, UNREPLICATED, "READONLY", "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN"}
_TRANSIENT |= {"TRYAGAIN", "NOREPLICAS", "UNBLOCKED", "MOVED", "ASK", "NOSCRIPT", AGAIN}
_WRAPPED = re.compile(r"^ERR Error running script.*?: -([A-Z]{3,} .*)", re.DOTALL)  # as Redis 6.2 words it
ADVICE = {
    "NOPERM": "see the ACL line in redislock's deployment page",
    "OOM": "free some memory or raise maxmemory",
    "READONLY": "connect to the primary, not to a replica",
    UNREPLICATED: "check its replicas",
    DOWN: "check the address, and that Redis is running",
    SILENT: "check the network, and Redis's load",
}


@final
class Failure(NamedTuple):
    """An error reply, or the lack of a reply."""

    code: str
    message: str
    may_have_run: bool = False

    @classmethod
    def from_reply(cls, message: str) -> "Failure":
        if wrapped := _WRAPPED.match(message):
            message = wrapped[1]
        return cls(message.partition(" ")[0], message.strip())

    @property
    def transient(self) -> bool:
        return self.code in _TRANSIENT

    @property
    def unsupported(self) -> bool:
        """The server is well, but lacks this command or denies it to this user."""
        return self.code in ("ERR", "NOPERM") and "max number of clients" not in self.message

    def after_sending(self) -> "Failure":
        return self._replace(may_have_run=True)


HUNG_UP = Failure(DOWN, "the server closed the connection")
CLOSED = Failure(REFUSED, "the client is closed")
