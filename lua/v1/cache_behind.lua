-- The three steps of a write-behind, in the cache key's slot. Follows cache.lua. Safe to run twice.
--
-- A writer first puts the key's job, whose fence is the value's version, and then does "set". A worker takes
-- that job, does "read", saves, and does "saved". So an unsaved value has a job to save it. The exception is
-- "force", for a writer that workers keep overtaking: it must put the job again afterwards.
-- ORDER is "<the newest version> <the highest fence of a worker that has read>".
--
-- ARGV   channel, key, ms to keep ORDER, then one of
--        "set", version, ttl in ms (0 for none), entry, "force" or ""
--        "read", the worker's fence
--        "saved", version
-- Reply  1; for "read" UNSAVED or ""; for "set" 0 if its job may have been done already, and must be put again

local ORDER = KEYS[11]
local channel, key, keep_ms, step, fence = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

local unsaved = redis.call('GET', UNSAVED) or ''
local version, ttl, start = string.match(unsaved, '^(%d+) (%d+) ()')
local newest, read_by = string.match(redis.call('GET', ORDER) or '0 0', '^(%d+) (%d+)$')
newest, read_by = math.max(tonumber(newest), tonumber(version or 0)), tonumber(read_by)

local function announce()
  redis.pcall('PUBLISH', channel, key)
  local lock = read_lock()
  if lock and is_loader(lock.owner) then
    leave(lock, lock.owner)
  end
end

if step == 'set' and fence > newest then
  if fence < read_by and ARGV[8] ~= 'force' then
    return 0
  end
  newest = fence
  redis.call('SET', UNSAVED, ARGV[5] .. ' ' .. ARGV[6] .. ' ' .. ARGV[7])
  store(ARGV[7], '0', UNSAVED_STAMPS)
  announce()
elseif step == 'read' then
  redis.call('DEL', ORDER) -- a removal first, for maxmemory
  read_by = math.max(read_by, fence)
elseif step == 'saved' and tonumber(version or 0) == fence then
  redis.call('DEL', UNSAVED, STAMPS)
  if redis.call('GET', VALUE) == string.sub(unsaved, start) then
    store(string.sub(unsaved, start), ttl)
  else
    redis.call('DEL', VALUE) -- version 0.1 may have loaded it after an invalidation
  end
  announce()
end
redis.call('SET', ORDER, digits(newest) .. ' ' .. digits(read_by), 'PX', keep_ms)
return step == 'read' and unsaved or 1
