-- Ends a tag's version, and tells the local tiers. It needs no prelude. Safe to run twice.
--
-- KEYS   the tag's key
-- ARGV   channel, message
-- Reply  1

-- A removal first, for maxmemory. Then a write in any case, so that WAIT has one to count.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], '')
redis.call('DEL', KEYS[1])
redis.pcall('PUBLISH', ARGV[1], ARGV[2])
return 1
