-- Removes a value, voids a load under way, and tells the local tiers. Safe to run twice.
-- A write runs it before the database is touched and again after. A late copy of "begin" puts the marker
-- back, so a writer that has sent it twice must end with no entry.
--
-- ARGV   channel, key, then nothing; or a writer, "begin", ttl in ms; or a writer, "end", ttl, entry or "", stamps
-- Reply  1, or 2 when the writer no longer holds the lock

local channel, key, writer, step, ttl, entry, stamps = unpack(ARGV)

local marker = writer and 'rc1 w 0 ' .. writer
local undisturbed = marker and redis.call('GET', VALUE) == marker -- by another invalidation, since "begin"

-- A removal first, for maxmemory. Then a write in any case, so that WAIT has one to count.
redis.call('DEL', VALUE, STAMPS)
redis.call('SET', VALUE, '')
redis.call('DEL', VALUE)
redis.pcall('PUBLISH', channel, key)

local lock = read_lock()
if lock and is_loader(lock.owner) then
  leave(lock, lock.owner)
end
if not writer then
  return 1
elseif not fence_of(lock, writer) then
  return 2
elseif step == 'begin' then
  store(marker, ttl)
else
  if undisturbed and entry ~= '' then
    store(entry, ttl, stamps)
  end
  leave(lock, writer)
end
return 1
