-- The start of release.lua: the owner is the only holder, nobody waits, and there is no min_hold.

if ARGV[2] == '0' and redis.call('EXISTS', QUEUE) == 0 then
  local value = redis.pcall('GET', LOCK)
  local _, _, holder = string.match(type(value) == 'string' and value or '', RECORD)
  if holder == ARGV[1] then
    return redis.call('DEL', LOCK)
  end
end
