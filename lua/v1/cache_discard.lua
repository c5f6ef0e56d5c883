-- Removes an entry that a reader cannot use, unless another has replaced it. It needs no prelude. Safe to run twice.
--
-- KEYS   a value's key and its stamps' key
-- ARGV   the entry's start, its length, and its stamps ("" for none, "any" not to compare them)
-- Reply  1, or 2 if it stays because it is a write-behind that has not been saved

local entry = redis.call('GET', KEYS[1]) or ''
local stamps = redis.call('GET', KEYS[2]) or ''
local has_those_stamps = ARGV[3] == 'any' or ARGV[3] == stamps
if has_those_stamps and #entry == tonumber(ARGV[2]) and string.sub(entry, 1, #ARGV[1]) == ARGV[1] then
  if stamps == 'unsaved' and entry ~= '' then
    return 2
  end
  redis.call('DEL', KEYS[1], KEYS[2])
end
return 1
