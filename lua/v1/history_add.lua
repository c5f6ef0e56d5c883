-- Adds events of one kind to the history, and trims it. It needs no prelude. Safe to run twice.
--
-- KEYS   a sorted set: event -> when it happened, in µs
-- ARGV   the most to keep, for how many ms, and then for each event its time and its text.
--        A client that does not know the server's time yet gives minus the event's age.
-- Reply  the server's time in µs

local HISTORY, most, kept_ms = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function drop(events)
  redis.call('ZREM', HISTORY, '', unpack(events))
end

local function trim()
  drop(redis.call('ZRANGEBYSCORE', HISTORY, 0, string.format('%.0f', now - kept_ms * 1000), 'LIMIT', 0, most))
  drop(redis.call('ZRANGE', HISTORY, 0, -most - 1))
  redis.call('PEXPIRE', HISTORY, kept_ms)
end

-- Every command runs once before anything is added, so that a refusal cannot leave a record without a cap or an
-- expiry. ZADD is first, because Redis checks only a script's first write against maxmemory.
redis.call('ZADD', HISTORY, 'XX', 0, '')
trim()
for i = 3, #ARGV, 2 do
  if tonumber(ARGV[i]) > 0 then
    redis.call('ZADD', HISTORY, ARGV[i], ARGV[i + 1])
  else
    redis.call('ZADD', HISTORY, 'NX', string.format('%.0f', now + ARGV[i]), ARGV[i + 1])
  end
end
trim()
return now
