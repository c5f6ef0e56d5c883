-- A holder says that it is subscribed, and may be replaced when it no longer is. Safe to run twice.
--
-- ARGV   the start of a client's channel, owner, takeover in ms (0 to withdraw), ms left of its min_hold, ttl in ms
-- Reply  1 if the owner holds the lock, and no earlier absence counts against it; else 0

local owner, takeover, rest, ttl = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])

local lock = read_lock()
if not fence_of(lock, owner) then
  return 0
end
redis.call('HDEL', PRESENCE, owner) -- first, because at maxmemory Redis allows this write, and checks no later one
some_present(lock, 2)
local run = takeover ~= '0' and (subscribers_of(owner) or 0) > 0 and this_run()
if run then
  redis.call('HSET', PRESENCE, owner, table.concat({ run, takeover, digits(now_ms() + rest), 0 }, ' '))
  redis.call('PEXPIRE', PRESENCE, digits(math.max(ttl, redis.call('PTTL', LOCK), redis.call('PTTL', PRESENCE))))
end
return 1
