-- Reads a lock, a page at a time. Writes nothing.
--
-- ARGV   page size, the last sharer's fence and the last waiter's place of the page before (or 0)
-- Reply  nil when nobody holds or waits, else {server time in µs, LOCK's value ("" if it is not a
--        string, nil if free), its ms to live, {{owner, fence, ms to live}, ...}, {{owner, entry}, ...}}

local size, after_fence, after_place = ARGV[1], ARGV[2], ARGV[3]

local lock = read_lock()
local queued = redis.call('ZRANGEBYSCORE', QUEUE, '(' .. after_place, '+inf', 'LIMIT', 0, size)
if not lock and not queued[1] then
  return nil
end

local sharers, waiters = sharers_after(lock, after_fence, size), {}
for _, owner in ipairs(queued) do
  local entry = redis.call('HGET', WAITERS, owner)
  if entry then
    table.insert(waiters, { owner, entry })
  end
end
return { now_us(), lock and (lock.value or '') or false, redis.call('PTTL', LOCK), sharers, waiters }
