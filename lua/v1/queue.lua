-- Who waits for a lock, and the one routine that grants it to them. Follows holders.lua.
--
-- QUEUE orders the waiters, LAPSES says when each one's heartbeat runs out, and WAITERS holds
-- "<place> <lapses> <mode> <beat> <via> <channel>". `via` is PUBLISH, SPUBLISH or POLL.

local function read_waiter(owner)
  local entry = redis.call('HGET', WAITERS, owner)
  if not entry then
    return nil
  end
  local place, lapses, mode, beat, via, channel = string.match(entry, '^(%d+) (%d+) (%w+) (%d+) (%u+) (.*)$')
  return { place = place, lapses = tonumber(lapses), mode = mode, beat = beat, via = via, channel = channel }
end

local function remove_waiter(owner)
  redis.call('ZREM', QUEUE, owner)
  redis.call('ZREM', LAPSES, owner)
  redis.call('HDEL', WAITERS, owner)
end

local function has_room(lock, mode)
  if not lock then
    return true
  elseif mode ~= lock.mode or mode == EXCLUSIVE then
    return false
  elseif mode == READER then
    return true
  end
  local holders = lock.owner == GROUP and redis.call('ZCOUNT', SHARERS, '(' .. digits(now_ms()), '+inf') or 1
  return holders < tonumber(mode)
end

-- Channel commands go through pcall: a user without those rights must still be able to release.
local function is_listening(waiter)
  if waiter.via == 'POLL' then
    return true
  end
  local count = redis.pcall('PUBSUB', waiter.via == 'SPUBLISH' and 'SHARDNUMSUB' or 'NUMSUB', waiter.channel)
  return count[2] ~= 0
end

local function push(waiter, message)
  if waiter.via ~= 'POLL' then
    redis.pcall(waiter.via, waiter.channel, message)
  end
end

local function tell_to_look(owner, waiter)
  push(waiter, string.format('look 0 0 %d ', #owner) .. owner)
end

local function grant_message(owner, fence, beat)
  return string.format('grant %.0f %s %d ', fence, beat, #owner) .. owner .. LOCK
end

-- A script looks at one batch of waiters. If that was too few, others must go on from there: its caller,
-- and the two ends of the queue in case the caller cannot. Failing all three, the next heartbeat does.
local looked_at, unfinished = 0, false
local function leave_unfinished()
  unfinished = true
  for _, rank in ipairs({ 0, -1 }) do
    local owner = redis.call('ZRANGE', QUEUE, rank, rank)[1]
    local waiter = read_waiter(owner)
    if waiter then
      tell_to_look(owner, waiter)
    end
  end
end

-- The first waiter that is alive and can be reached. `is_here(owner)` says that the reply reaches it.
-- Nil means that there is none, unless `unfinished` is set.
local function first_waiter(is_here)
  while not unfinished do
    local owner = redis.call('ZRANGE', QUEUE, 0, 0)[1]
    if not owner then
      return nil
    elseif looked_at == BATCH then
      return leave_unfinished()
    end
    looked_at = looked_at + 1
    local waiter = read_waiter(owner)
    if not waiter or waiter.lapses <= now_ms() then
      remove_waiter(owner)
    elseif is_here(owner) or is_listening(waiter) then
      return owner, waiter
    else
      redis.call('ZREM', QUEUE, owner) -- passed over; its entry keeps its place for its next heartbeat
    end
  end
end

-- Grants to the head of the queue for as long as there is room. Returns the lock as it now is, and
-- the messages for the waiters that are here. A grant lasts until the waiter's heartbeat would
-- have lapsed, so frozen waiters run out side by side and not one after another.
local function hand_over(lock, is_here)
  local messages, fence = {}, nil
  while not lock or lock.owner and lock.mode ~= EXCLUSIVE do
    local owner, waiter = first_waiter(is_here)
    if not owner then
      break
    elseif not has_room(lock, waiter.mode) then
      if fence and lock.owner == GROUP and string.find(next_to_expire() or '', '^rest:') then
        tell_to_look(owner, waiter) -- only those ahead of it were told of that rest
      end
      break
    end
    remove_waiter(owner)
    fence = next_fence()
    lock = add_holder(lock, owner, waiter.mode, fence, waiter.lapses - now_ms())
    local message = grant_message(owner, fence, waiter.beat)
    if is_here(owner) then
      table.insert(messages, message)
    else
      push(waiter, message)
    end
  end
  return lock, messages
end

local function nobody()
  return false
end

-- Tells the first waiter that the lock may be free sooner than it was told.
local function nudge()
  local owner, waiter = first_waiter(nobody)
  if owner then
    tell_to_look(owner, waiter)
  end
end
