-- Reads a tag's version, and makes one if it has none. It needs no prelude. Safe to run twice.
-- A version is never used again, so a tag that is deleted, evicted or expired voids every entry stamped with it.
--
-- KEYS   the tag's key
-- ARGV   the start of a new version, ms for which the tag must last (0 for ever)
-- Reply  its version

local version, life = redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])
if not version or life >= 0 and (ARGV[2] == '0' or life < tonumber(ARGV[2])) then
  -- With the time, because a second copy of this request may run after the tag has been invalidated.
  version = version or ARGV[1] .. table.concat(redis.call('TIME'), '.')
  redis.call('SET', KEYS[1], version, unpack(ARGV[2] == '0' and {} or { 'PX', ARGV[2] }))
end
return version
