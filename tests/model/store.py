"""One name on a real server, reached through the real scripts, with a clock that a test can move."""

from typing import NamedTuple

from redislock.locks import scripts

from ..support.deployments import connect

KEYS = LOCK, FENCE, QUEUE, LAPSES, WAITERS, SHARERS = (
    "lock",
    "~rl{0}fence",
    "queue",
    "lapses",
    "waiters",
    "sharers",
)

# Goes before a script. On a 32-bit server, %d is a C long of 32 bits.
AS_32_BIT = b"""
local string = { find = string.find, match = string.match, sub = string.sub, format = function(form, ...)
  local values, count = { ... }, 0
  for kind in string.gmatch(form, '%%[%d.]*(%a)') do
    count = count + 1
    assert(kind ~= 'd' or math.abs(values[count]) < 2 ^ 31, 'too large for %d')
  end
  return string.format(form, ...)
end }
"""


class Grant(NamedTuple):
    mode: str
    fence: int
    remaining: int  # ms


class Store:
    def __init__(self, server):
        self.db = connect(server, decode_responses=True)
        self._subscriber = self.db.connection_pool.make_connection()
        self._shas = {}

    def close(self):
        self._subscriber.disconnect()
        self.db.close()

    def reset(self):
        self.db.flushall()
        self._tell_subscriber("UNSUBSCRIBE")

    def run(self, script, *arguments, keys=KEYS):
        if script.name not in self._shas:
            self._shas[script.name] = self.db.script_load(AS_32_BIT + script.source)
        return self.db.evalsha(self._shas[script.name], len(keys), *keys, *arguments)

    def snapshot(self):
        return [(key, life, self.db.dump(key)) for key, life in self.lifetimes().items()]

    def restart(self, snapshot):
        self.db.flushall()
        for key, life, content in snapshot:
            self.db.restore(key, life, content)

    def listen(self, channel, listening):
        self._tell_subscriber("SUBSCRIBE" if listening else "UNSUBSCRIBE", channel)

    def pushes(self):
        """Each (channel, message) since the last look."""
        return self._tell_subscriber("PING")

    def _tell_subscriber(self, *command):
        self._subscriber.send_packed_command(self._subscriber.pack_commands([command, ("PING", "end")]))
        pushes = []
        while (reply := self._subscriber.read_response()) not in ("end", ["pong", "end"]):
            if reply[0] == "message":
                pushes.append(tuple(reply[1:]))
        return pushes

    def holders(self):
        """Each holder's grant, by owner, as inspect.lua shows it."""
        _, value, remaining, sharers, _ = self.run(scripts.INSPECT, 100, 0, 0) or [None] * 5
        if not value:
            return {}
        _, mode, fence, owner = value.split(" ", 3)
        rows = sharers if owner == "group" else [(owner, int(fence), remaining)]
        return {owner: Grant(mode, fence, remaining) for owner, fence, remaining in rows if remaining > 0}

    def waiters(self):
        """Those that have not lapsed, by place. inspect.lua leaves out any that were passed over."""
        entries = [(*map(int, entry.split()[:2]), owner) for owner, entry in self.db.hgetall(WAITERS).items()]
        now = self.db.time()[0] * 1000
        return [owner for _, lapses, owner in sorted(entries) if lapses > now]

    def lifetimes(self):
        return {key: self.db.pttl(key) for key in self.db.keys("*")}

    def age(self, ms):
        """Redis's clock cannot be moved on, so every stored deadline is moved back."""
        for key, remaining in self.lifetimes().items():
            if key != FENCE and remaining >= 0:
                self.db.pexpire(key, remaining - ms)
        for key in (LAPSES, SHARERS):
            for owner in self.db.zrangebyscore(key, 0, "+inf"):  # the negative scores are fences
                self.db.zincrby(key, -ms, owner)
        for owner, entry in self.db.hgetall(WAITERS).items():
            place, lapses, rest = entry.split(" ", 2)
            self.db.hset(WAITERS, owner, f"{place} {int(lapses) - ms} {rest}")
