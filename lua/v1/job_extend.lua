-- Makes a job's lease last at least `ttl` from now. Follows prelude.lua. Safe to run twice.
--
-- KEYS   RUNNING alone, which keeps working while a cluster moves the slot
-- ARGV   owner, ttl in µs
-- Reply  1, or 0 when the owner has no job

local RUNNING, owner = KEYS[1], ARGV[1]

local ends = tonumber(redis.call('ZSCORE', RUNNING, owner) or 0)
if ends <= now_us() then
  return 0
end
redis.call('ZREM', RUNNING, owner) -- first, for maxmemory; and so that WAIT always has a write to count
redis.call('ZADD', RUNNING, digits(math.max(ends, now_us() + ARGV[2])), owner)
return 1
