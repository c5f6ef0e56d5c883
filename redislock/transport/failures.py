"""The ways in which a request fails. A failure is a value, and becomes an exception only when we give up."""

import re
from typing import NamedTuple, final

# Our own codes. Redis's are in capitals.
DOWN = "down"  # the connection failed
SILENT = "silent"  # the server has said nothing for too long
CONNECTING = "connecting"  # an attempt to connect goes on, and may yet succeed
LOCAL = "local"  # something in this process failed, such as a credential provider or a new thread
PROXY = "proxy"  # a proxy had trouble with the server behind it
UNREPLICATED = "unreplicated"  # too few replicas have the write
DOUBTED = "doubted"  # a replica is unaccounted for, and no majority has vouched for the server
BARRED = "barred"  # the server may have just restarted
EVICTING = "evicting"
AGAIN = "again"  # we have just learned how to ask: send it again at once
REFUSED = "refused"  # no retry will help

_TRANSIENT = {DOWN, SILENT, CONNECTING, LOCAL, PROXY, UNREPLICATED, DOUBTED, BARRED, AGAIN}
_TRANSIENT |= {"READONLY", "LOADING", "BUSY"}
_TRANSIENT |= {"MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "NOREPLICAS", "UNBLOCKED", "MOVED", "ASK", "NOSCRIPT"}
_WRAPPED = re.compile(r"^ERR Error running script.*?: -([A-Z]{3,} .*)", re.DOTALL)  # as Redis 6.2 words it
_DENIED_IN_SCRIPT = "The user executing the script can't"  # as Redis 6.2 words it, with no word of ACLs
# Envoy's errors have no code, and twemproxy's are the system's text for what befell its own connection.
_OF_A_PROXY = re.compile(r"[a-z]|ERR (upstream|no upstream|Connection|Broken pipe|Operation timed out)")
ADVICE = {
    "NOPERM": "see the ACL line in redislock's deployment page",
    "OOM": "free some memory or raise maxmemory",
    "READONLY": "connect to the primary, not to a replica",
    UNREPLICATED: "check its replicas",
    DOUBTED: "check its replicas, and that the Sentinels or the cluster's other primaries can reach it",
    BARRED: "wait longer, or lower restart_grace",
    EVICTING: "set maxmemory-policy to noeviction, give locks a server of their own, or for locks that only "
    "save work pass allow_eviction=True",
    DOWN: "check the address, and that Redis is running",
    SILENT: "check the network, and Redis's load",
    CONNECTING: "check the name server and any credential provider, or allow a longer timeout",
}


@final
class Failure(NamedTuple):
    """An error reply, or the lack of a reply."""

    code: str
    message: str
    may_have_run: bool = False
    cause: BaseException | None = None

    @classmethod
    def from_reply(cls, message: str) -> "Failure":
        if wrapped := _WRAPPED.match(message):
            message = wrapped[1]
        if message.startswith("ERR") and _DENIED_IN_SCRIPT in message:
            return cls("NOPERM", message.strip())
        if message.startswith(("unsupported command", "unknown command", "invalid request")):
            return cls("ERR", message.strip())
        if _OF_A_PROXY.match(message):
            return cls(PROXY, message.strip(), may_have_run=True)
        return cls(message.partition(" ")[0], message.strip())

    @property
    def transient(self) -> bool:
        return self.code in _TRANSIENT

    @property
    def may_pass(self) -> bool:
        """Without a change to the client's settings or rights, though perhaps not soon."""
        return self.transient or self.code in (EVICTING, "OOM", "MISCONF") or "max number of" in self.message

    @property
    def unsupported(self) -> bool:
        """The server is well, but lacks this command or denies it to this user."""
        return self.code in ("ERR", "NOPERM") and "max number of clients" not in self.message

    @property
    def unreachable(self) -> bool:
        return self.code in (DOWN, SILENT, CONNECTING, LOCAL)

    @property
    def slow(self) -> bool:
        """More time may be all that is needed."""
        return self.code in (SILENT, CONNECTING)

    def after_sending(self) -> "Failure":
        return self._replace(may_have_run=True)


HUNG_UP = Failure(DOWN, "the server closed the connection")
CLOSED = Failure(REFUSED, "the client is closed")
