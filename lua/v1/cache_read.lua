-- Reads an entry with its time to live, for when a bare GET does not tell enough.
--
-- KEYS   the value's key alone
-- ARGV   ms to which a hit on a value resets its expiry (0 for never)
-- Reply  {entry, ms to live}, or nil

local entry = redis.call('GET', KEYS[1])
if not entry then
  return nil
elseif ARGV[1] ~= '0' and string.sub(entry, 1, 6) == 'rc1 v ' then
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return { entry, redis.call('PTTL', KEYS[1]) }
