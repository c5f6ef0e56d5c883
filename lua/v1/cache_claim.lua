-- Checks again, and only then goes on into acquire.lua to load or to wait. Safe to run twice.
--
-- ARGV   as acquire.lua, then the ms for which a value must still be fresh
-- Reply  as acquire.lua, or {"value", entry, ms to live}, or {"failed", why}

do
  local owner = ARGV[1]
  local entry, ttl = redis.call('GET', VALUE), redis.call('PTTL', VALUE)
  local stale = entry and string.match(entry, '^rc1 [vn] (%d+) ')
  local fresh = stale and (ttl < 0 or ttl - stale > tonumber(ARGV[5]))
  local failure = redis.call('HGET', FAILURES, owner)
  if fresh or failure then
    redis.call('HDEL', FAILURES, owner)
    remove_waiter(owner)
    local lock = read_lock()
    if fresh and fence_of(lock, owner) then
      dismiss_loaders() -- the next batch
    end
    leave(lock, owner)
    return fresh and { 'value', entry, ttl } or { 'failed', failure }
  end
end
