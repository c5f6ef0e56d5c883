-- The cache guard. Each cached key has an ordinary lock, whose holders are labelled "load" or "write".
-- A value is stored only by the holder of that lock. Follows queue.lua.
--
-- VALUE is "rc1 <kind> <ms it may be served stale> <payload>". FAILURES tells waiters why a load failed.

local VALUE, FAILURES = KEYS[7], KEYS[8]

local function is_loader(owner)
  return owner and string.sub(owner, -5) == ' load'
end

local function store(entry, ttl)
  if ttl == '0' then
    redis.call('SET', VALUE, entry)
  else
    redis.call('SET', VALUE, entry, 'PX', ttl)
  end
end

-- Ends an owner's hold, if it has one, and hands the lock over.
local function leave(lock, owner)
  if fence_of(lock, owner) then
    lock = remove_holder(lock, owner)
  end
  hand_over(lock, nobody)
end
