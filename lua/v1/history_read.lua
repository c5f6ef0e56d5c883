-- Reads the events of one kind. It needs no prelude. Writes nothing.
--
-- KEYS   the sorted set of history_add.lua
-- ARGV   the greatest age, in µs
-- Reply  {event, its time in µs, ...}

local time = redis.call('TIME')
local since = string.format('%.0f', time[1] * 1000000 + time[2] - ARGV[1])
return redis.call('ZRANGEBYSCORE', KEYS[1], since, '+inf', 'WITHSCORES')
