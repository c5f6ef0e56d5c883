-- Who holds a lock.
--
-- One holder lives in LOCK alone. From the second on, LOCK says "group" and they live in SHARERS.

local EXCLUSIVE, READER, FOREIGN, NEWER, GROUP = 'x', 'r', 'foreign', 'newer', 'group'
local BATCH = 100 -- the most sharers or waiters in one loop, because Redis serves nobody while a script runs

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- Returns nil when the lock is free.
local function read_lock()
  local value = redis.pcall('GET', LOCK)
  if not value then
    return nil
  elseif type(value) == 'table' then
    if not string.find(value.err, 'WRONGTYPE') then
      redis.call('GET', LOCK) -- a refusal: raise it
    end
    return { mode = FOREIGN }
  end
  local mode, fence, owner = string.match(value, RECORD)
  mode = mode or string.find(value, '^redislock/%d+ ') and NEWER or FOREIGN
  return { mode = mode, fence = fence, owner = owner, value = value }
end

-- The fence of this owner's grant, or nil when it does not hold the lock.
local function fence_of(lock, owner)
  if not lock then
    return nil
  elseif lock.owner == owner then
    return tonumber(lock.fence)
  elseif lock.owner == GROUP and SHARERS then
    local expires = redis.call('ZSCORE', SHARERS, owner)
    if expires and tonumber(expires) > now_ms() then
      return -redis.call('ZSCORE', SHARERS, '#' .. owner)
    end
  end
  return nil
end

-- Makes the group last as long as its last sharer, and says whether any is left.
-- Once in a script, it drops a batch of expired ones. Those that remain count for nothing.
local swept
local function fit_group()
  local expires = redis.call('ZRANGE', SHARERS, -1, -1, 'WITHSCORES')[2]
  if not expires or tonumber(expires) <= now_ms() then
    redis.call('UNLINK', LOCK, SHARERS)
    return false
  elseif not swept then
    swept = true
    for _, owner in ipairs(redis.call('ZRANGEBYSCORE', SHARERS, 0, digits(now_ms()), 'LIMIT', 0, BATCH)) do
      redis.call('ZREM', SHARERS, owner, '#' .. owner)
    end
  end
  redis.call('PEXPIREAT', LOCK, digits(expires))
  redis.call('PEXPIREAT', SHARERS, digits(expires))
  return true
end

-- The sharer that will expire next, and when.
local function next_to_expire()
  return unpack(redis.call('ZRANGEBYSCORE', SHARERS, '(' .. digits(now_ms()), '+inf', 'WITHSCORES', 'LIMIT', 0, 1))
end

-- Up to `count` of {owner, fence, ms to live}, in the order of their fences.
local function sharers_after(lock, fence, count)
  local sharers = {}
  if lock and lock.owner == GROUP then
    local page = redis.call('ZREVRANGEBYSCORE', SHARERS, '(-' .. fence, '-inf', 'WITHSCORES', 'LIMIT', 0, count)
    for i = 1, #page, 2 do
      local owner = string.sub(page[i], 2)
      table.insert(sharers, { owner, -page[i + 1], redis.call('ZSCORE', SHARERS, owner) - now_ms() })
    end
  end
  return sharers
end

-- Makes a hold last at least `ttl` ms. It never shortens, and it always writes: WAIT counts only writes.
local function prolong(lock, owner, ttl)
  -- First, because at maxmemory Redis allows this write, and checks no later one.
  redis.call('PEXPIRE', LOCK, digits(math.max(ttl, redis.call('PTTL', LOCK), 1)))
  if lock.owner ~= owner then
    redis.call('ZADD', SHARERS, 'GT', digits(now_ms() + ttl), owner)
    fit_group()
  end
end

-- The caller has checked that there is room. Returns the lock as it now is.
local function add_holder(lock, owner, mode, fence, ttl)
  if not lock then
    local value = record(mode, digits(fence), owner)
    redis.call('SET', LOCK, value, 'NX', 'PX', digits(ttl))
    return { mode = mode, fence = fence, owner = owner, value = value }
  end
  local function share(sharer, its_fence, its_ttl)
    redis.call('ZADD', SHARERS, digits(now_ms() + its_ttl), sharer, digits(-its_fence), '#' .. sharer)
  end
  if lock.owner ~= GROUP then
    redis.call('UNLINK', SHARERS) -- left over if someone deleted LOCK
    share(lock.owner, lock.fence, redis.call('PTTL', LOCK))
    lock = { mode = mode, owner = GROUP, value = record(mode, '0', GROUP) }
    redis.call('SET', LOCK, lock.value)
  end
  share(owner, fence, ttl)
  fit_group()
  return lock
end

-- Begins with a removal, which Redis allows even at maxmemory. Returns the lock as it now is.
local function remove_holder(lock, owner)
  if lock.owner == owner then
    redis.call('DEL', LOCK)
    return nil
  end
  redis.call('ZREM', SHARERS, owner, '#' .. owner)
  return fit_group() and lock or nil
end
