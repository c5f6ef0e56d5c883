"""The resource that the locks protect: rows on a server of their own, which no fault touches."""

import redis

# A read raises the row's fence too, or a stale write could land between a successor's read and write.
_FENCED = """
if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'fence') or 0) then
  redis.call('INCR', 'refused')
  return false
end
redis.call('HSET', KEYS[1], 'fence', ARGV[1])
if ARGV[2] then
  redis.call('HSET', KEYS[1], 'value', ARGV[2])
  redis.call('HINCRBY', KEYS[1], 'writes', 1)
end
return tonumber(redis.call('HGET', KEYS[1], 'value') or 0)
"""


class Database:
    def __init__(self, url):
        self._db = redis.Redis.from_url(url, protocol=2, socket_timeout=60, decode_responses=True)
        self._fenced = self._db.register_script(_FENCED)

    def close(self):
        self._db.close()

    def read(self, name, fence):
        """A counter's value, or None if the fence is stale."""
        return self._fenced([f"counter:{name}"], [fence])

    def write(self, name, fence, value):
        self._fenced([f"counter:{name}"], [fence, value])

    def counters(self):
        """Each counter's value, and the number of writes that it accepted."""
        rows = {key: self._db.hmget(key, "value", "writes") for key in self._db.scan_iter("counter:*")}
        return {key: (int(value or 0), int(writes or 0)) for key, (value, writes) in rows.items()}

    def refused(self):
        return int(self._db.get("refused") or 0)

    def version(self, row):
        return int(self._db.get(f"row:{row}") or 0)

    def update(self, row):
        """Returns the row's new version."""
        return self._db.incr(f"row:{row}")
