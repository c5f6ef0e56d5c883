-- Writes a lease back, with its fence, after a restart has lost it. Safe to run twice.
-- Of two holds that exclude each other, the higher fence was granted later, so it wins. A tie stays as it is.
-- But a hand-over during the grace, as to a waiter from a snapshot, has not been accepted, and gives way.
--
-- ARGV   owner, mode, fence, ttl in ms, the server's times in ms at which the restart grace ends and began
-- Reply  1 if the owner holds the lock with that fence, else 0

local owner, mode, fence, ttl = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

local function tell_lost(holder, its_fence)
  local prefix, client = string.match(FENCE, '^(.*)~rl{'), string.match(holder, '^(%x+)%-')
  if client then -- a rest or a ticket has none
    local message = string.format('lost %.0f 0 %d ', its_fence, #holder) .. holder
    redis.pcall('PUBLISH', prefix .. '~rl{}' .. client, message)
  end
end

-- Up to `count` holders as {owner, fence}, from the highest fence down, or from the lowest up.
local function by_fence(lock, count, highest_first)
  if lock.owner ~= GROUP then
    return { { owner = lock.owner, fence = tonumber(lock.fence) } }
  end
  local page = highest_first and redis.call('ZRANGEBYSCORE', SHARERS, '-inf', '(0', 'WITHSCORES', 'LIMIT', 0, count)
    or redis.call('ZREVRANGEBYSCORE', SHARERS, '(0', '-inf', 'WITHSCORES', 'LIMIT', 0, count)
  local holders = {}
  for i = 1, #page, 2 do
    table.insert(holders, { owner = string.sub(page[i], 2), fence = -page[i + 1] })
  end
  return holders
end

local function is_hand_over(holder)
  return holder.fence >= ARGV[6] * 1000 and not string.find(holder.owner, '^ticket:')
end

local lock = read_lock()
local stored = fence_of(lock, owner)
if stored == fence then
  prolong(lock, owner, ttl)
  return 1
elseif stored and stored < fence then -- a snapshot has an earlier grant to the same owner
  lock = remove_holder(lock, owner)
elseif stored or now_ms() >= tonumber(ARGV[5]) or lock and not lock.owner then
  return 0
elseif lock and lock.owner == GROUP and not fit_group() then
  lock = nil
end

if not has_room(lock, mode) then
  local needs_one_permit = mode == lock.mode and mode ~= EXCLUSIVE
  local rivals = by_fence(lock, needs_one_permit and 1 or BATCH, true)
  if needs_one_permit and not is_hand_over(rivals[1]) then
    rivals = by_fence(lock, 1, false)
  end
  for _, rival in ipairs(rivals) do
    if rival.fence >= fence and not is_hand_over(rival) then
      return 0
    end
  end
  if needs_one_permit then
    lock = remove_holder(lock, rivals[1].owner)
  else
    redis.call('UNLINK', LOCK, SHARERS)
    lock = nil
  end
  for _, rival in ipairs(rivals) do -- any others learn at their next renewal
    tell_lost(rival.owner, rival.fence)
  end
  if not has_room(lock, mode) then
    return 0 -- that permit had expired, and so many others too that it was still there
  end
end

remove_waiter(owner)
add_holder(lock, owner, mode, fence, ttl)
if tonumber(redis.call('GET', FENCE) or 0) < fence then
  redis.call('SET', FENCE, digits(fence), 'PXAT', digits(math.max(fence, now_us()) / 1000 + FENCE_LINGERS_MS))
end
return 1
