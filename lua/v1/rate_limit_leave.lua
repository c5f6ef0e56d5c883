-- Gives back the place, or the admission, of a caller that will not go ahead. Safe to run twice.
--
-- KEYS   as rate_limit.lua
-- ARGV   token
-- Reply  1

redis.call('ZREM', KEYS[1], ARGV[1])
redis.call('ZREM', KEYS[3], ARGV[1], '#' .. ARGV[1])
return 1
