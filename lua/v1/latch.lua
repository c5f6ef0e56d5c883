-- Counts one id's arrival at a latch, or only looks. It needs no prelude. Safe to run twice.
--
-- KEYS   a hash: "count", "arrived", and "id:<id>" for each arrival
-- ARGV   count; and to arrive: id, ttl in ms, the channel of those who wait
-- Reply  {the latch's own count, how many have arrived}. Under another count, nothing has changed.

local LATCH, wanted, id = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local count = tonumber(redis.call('HGET', LATCH, 'count') or wanted)
local arrived = tonumber(redis.call('HGET', LATCH, 'arrived') or 0)
if count ~= wanted or (not id and arrived < count) then
  return { count, arrived }
end

-- Even where it changes nothing: WAIT vouches only for a connection that has just written.
redis.call('HSET', LATCH, 'count', ARGV[1])
if id then
  if redis.call('PTTL', LATCH) < tonumber(ARGV[3]) then
    redis.call('PEXPIRE', LATCH, ARGV[3])
  end
  if arrived < count and redis.call('HSET', LATCH, 'id:' .. id, '') == 1 then
    arrived = arrived + 1
    redis.call('HSET', LATCH, 'arrived', string.format('%.0f', arrived))
    -- The first arrival fixes the count, which a waiter may have wrong. pcall: the user may lack channels.
    if arrived == 1 or arrived == count then
      redis.pcall('PUBLISH', ARGV[4], 'look')
    end
  end
end
return { count, arrived }
