-- The cache guard. Each cached key has an ordinary lock, whose holders are labelled "load" or "write".
-- A value is stored only by the holder of that lock. Follows queue.lua.
--
-- VALUE is "rc1 <kind> <ms it may be served stale> <payload>". FAILURES tells waiters why a load failed.
-- STAMPS has the versions that a value's tags had before it was loaded.
-- UNSAVED is "<version> <ttl in ms> <entry>": a write-behind that the database does not have yet.

local VALUE, FAILURES, STAMPS, UNSAVED = KEYS[7], KEYS[8], KEYS[9], KEYS[10]
local UNSAVED_STAMPS = 'unsaved' -- in STAMPS while VALUE is a copy of that

local function is_loader(owner)
  return owner and string.sub(owner, -5) == ' load'
end

local function store(entry, ttl, stamps)
  local expiry = ttl == '0' and {} or { 'PX', ttl }
  redis.call('SET', VALUE, entry, unpack(expiry))
  if stamps and stamps ~= '' then
    redis.call('SET', STAMPS, stamps, unpack(expiry))
  end
end

-- Sends a batch of those who wait to load back to the value. Any more get the lock by hand-over.
local function dismiss_loaders(failure, ttl)
  for _, owner in ipairs(redis.call('ZRANGE', QUEUE, 0, BATCH - 1)) do -- one for each process, not each caller
    local waiter = is_loader(owner) and read_waiter(owner)
    if waiter then
      remove_waiter(owner)
      if failure then
        redis.call('HSET', FAILURES, owner, failure)
        redis.call('PEXPIRE', FAILURES, ttl)
      end
      tell_to_look(owner, waiter)
    end
  end
end

-- Ends an owner's hold, if it has one, and hands the lock over.
local function leave(lock, owner)
  if fence_of(lock, owner) then
    lock = remove_holder(lock, owner)
  end
  hand_over(lock, nobody)
end
