-- Reads an entry or a tag with its time to live, for when a bare GET does not tell enough.
--
-- KEYS   a value's key, and perhaps its stamps' key; or a tag's key
-- ARGV   ms to which a hit on a value resets its expiry (0 for never), "value" or "tag"
-- Reply  {entry or the tag's version, ms to live, stamps or nil}, or nil

local entry, slide = redis.call('GET', KEYS[1]), tonumber(ARGV[1])
if not entry then
  return nil
end
local life, is_tag = redis.call('PTTL', KEYS[1]), ARGV[2] == 'tag'
if slide > 0 and (string.sub(entry, 1, 6) == 'rc1 v ' or is_tag and life >= 0 and life < slide) then
  life = slide
  for _, key in ipairs(KEYS) do
    redis.call('PEXPIRE', key, ARGV[1])
  end
end
return { entry, life, KEYS[2] and redis.call('GET', KEYS[2]) or false }
