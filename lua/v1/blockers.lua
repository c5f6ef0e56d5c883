-- Reads what keeps one waiter out, for deadlock detection. Writes nothing.
--
-- ARGV   the waiter, or "" for none
-- Reply  nil if the lock is free, or that owner is not waiting; else {LOCK's value, holders as in acquire.lua,
--        {{holder, "!" or "?", its own wait}, ...}, the waiter, its place, its mode, a writer ahead of it or ""}

local function live_waiter(owner)
  local waiter = read_waiter(owner)
  return waiter and waiter.lapses > now_ms() and is_listening(waiter) and waiter
end

-- A sharer waits for such a writer even when there is room. One with no timeout has "=" in its token.
local function writer_ahead_of(rank)
  local found = ''
  for _, owner in ipairs(rank > 0 and redis.call('ZRANGE', QUEUE, 0, math.min(rank, BATCH) - 1) or {}) do
    local waiter = live_waiter(owner)
    if waiter and waiter.mode == EXCLUSIVE then
      found = owner
      if string.find(owner, '^%x+%-%d+=') then
        break
      end
    end
  end
  return found
end

local lock = read_lock()
local rank = redis.call('ZRANK', QUEUE, ARGV[1])
local waiter = rank and live_waiter(ARGV[1])
if not lock or not lock.owner or not waiter and ARGV[1] ~= '' then
  return nil
end

local sharers, blocked = sharers_after(lock, '0', BATCH), {}
for _, holder in ipairs(lock.owner == GROUP and sharers or { { lock.owner } }) do
  for _, kind in ipairs({ '!', '?' }) do
    local lapses, wait = string.match(redis.call('HGET', WAITERS, kind .. holder[1]) or '', '^(%d+) (.*)$')
    if lapses and tonumber(lapses) > now_ms() then
      table.insert(blocked, { holder[1], kind, wait })
    end
  end
end
local holders = { now_us(), redis.call('PTTL', LOCK), sharers }
if not waiter then
  return { lock.value, holders, blocked, '', '0', EXCLUSIVE, '' }
end
local writer = waiter.mode ~= EXCLUSIVE and lock.mode ~= EXCLUSIVE and writer_ahead_of(rank) or ''
return { lock.value, holders, blocked, ARGV[1], waiter.place, waiter.mode, writer }
