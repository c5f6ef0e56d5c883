-- Checks again, and only then goes on into acquire.lua to load or to wait. Safe to run twice.
--
-- ARGV   as acquire.lua, then the ms for which a value must still be fresh
-- Reply  as acquire.lua, or {"value", entry, ms to live}, or {"failed", why}

do
  local owner, unsaved = ARGV[1], redis.call('GET', UNSAVED)
  if unsaved then -- the database is behind, so nobody may load
    redis.call('DEL', VALUE) -- a removal first, for maxmemory
    store(string.match(unsaved, '^%d+ %d+ (.*)$'), '0', UNSAVED_STAMPS)
  end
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
