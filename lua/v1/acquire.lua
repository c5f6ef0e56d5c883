-- Takes the lock, or waits in its queue. Also a waiter's heartbeat. Safe to run twice.
--
-- ARGV   owner, mode, ttl in ms, then "<beat> <via> <channel>" to wait, or "" to try and leave
-- Reply  the fence, or {"busy", LOCK's value, ms until it is worth looking again},
--        where -1 ms says that the queue was too long to tell, so even a try must ask again;
--        after a try, "busy" ends in {server time in µs, LOCK's ms to live, some sharers as in inspect.lua};
--        {"limit", LOCK's value} when the name is shared under another limit, {"newer", LOCK's value}

local owner, mode, ttl, heartbeat = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

local function is_caller(waiter)
  return waiter == owner
end

local function join_queue()
  local known = read_waiter(owner)
  local place = known and known.place
  if place then
    redis.call('ZREM', QUEUE, owner) -- a removal first lets a waiter keep its place at maxmemory
  else
    local last = redis.call('ZRANGE', QUEUE, -1, -1, 'WITHSCORES')[2] or 0
    place = digits(math.max(now_us(), last + 1))
  end
  local lapses = digits(now_ms() + ttl)
  redis.call('ZADD', QUEUE, place, owner)
  redis.call('ZADD', LAPSES, lapses, owner)
  redis.call('HSET', WAITERS, owner, table.concat({ place, lapses, mode, heartbeat }, ' '))
  local life = digits(math.max(ttl, redis.call('PTTL', LAPSES)))
  redis.call('PEXPIRE', QUEUE, life)
  redis.call('PEXPIRE', LAPSES, life)
  redis.call('PEXPIRE', WAITERS, life)
end

-- Drops a batch of lapsed waiters. Returns the ms until the next one lapses.
local function sweep_queue()
  for _ = 1, BATCH do
    local first = redis.call('ZRANGE', LAPSES, 0, 0, 'WITHSCORES')
    if not first[1] or tonumber(first[2]) > now_ms() then
      return first[1] and first[2] - now_ms() or ttl
    end
    remove_waiter(first[1])
  end
  return 0
end

-- Expiry sends no push, so the waiter must look by itself when a holder could have run out.
local function first_expiry(lock)
  if lock.owner ~= GROUP then
    return redis.call('PTTL', LOCK)
  end
  local _, expires = next_to_expire()
  return expires and expires - now_ms() or 0
end

local lock = read_lock()
local fence = fence_of(lock, owner)
if fence then
  prolong(lock, owner, ttl)
  return fence
elseif lock and lock.mode == NEWER then
  return { 'newer', lock.value }
elseif lock and lock.owner and lock.mode ~= mode and lock.mode ~= EXCLUSIVE and mode ~= EXCLUSIVE then
  return { 'limit', lock.value }
end

local next_lapse = sweep_queue()
if heartbeat ~= '' then
  join_queue()
end
local granted
lock, granted = hand_over(lock, is_caller)
if granted[1] then
  prolong(lock, owner, ttl)
  return fence_of(lock, owner)
elseif heartbeat == '' then
  local was_first = redis.call('ZRANK', QUEUE, owner) == 0
  remove_waiter(owner) -- a write even when there is nothing to remove, so a replica never says "busy"
  if has_room(lock, mode) and not first_waiter(nobody) and not unfinished then
    fence = next_fence()
    add_holder(lock, owner, mode, fence, ttl)
    return fence
  end
  lock = hand_over(lock, nobody) -- readers may have been held up by this waiter alone
  if was_first then
    nudge() -- it may have been the only one who knew of a rest
  end
end
if unfinished then
  return { 'busy', lock and lock.value or '', -1 }
end

-- A waiter ahead may be handed the lock and die: its grant would end when its heartbeat lapses.
local expiry = first_expiry(lock)
local look_in = math.max(next_lapse, 50)
local holders = heartbeat == '' and { now_us(), expiry, sharers_after(lock, '0', 20) } or nil
return { 'busy', lock.value or '', expiry >= 0 and math.min(expiry, look_in) or look_in, holders }
