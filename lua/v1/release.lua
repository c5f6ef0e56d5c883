-- Ends an owner's hold or its wait, and hands the lock over. Safe to run twice.
--
-- ARGV   owner, ms for which the lock must stay taken (min_hold)
-- Reply  1 if the owner held the lock, else 0;
--        or {that number, message, ...} when waiters of the same client were granted it

local owner, rest = ARGV[1], tonumber(ARGV[2])

local lock = read_lock()
local fence = fence_of(lock, owner)
if fence then
  local mode = lock.mode
  lock = remove_holder(lock, owner)
  if rest > 0 then
    -- Under another token, so that a renewal which lands late cannot stretch it.
    lock = add_holder(lock, 'rest:' .. owner, mode, fence, rest)
    nudge()
  end
else
  local was_first = redis.call('ZRANK', QUEUE, owner) == 0
  remove_waiter(owner)
  if was_first and lock then
    nudge() -- the waiter that leaves may be the only one who knew of a rest
  end
end

local client = string.match(owner, '^%x+%-')
local _, messages = hand_over(lock, function(waiter)
  return client and string.sub(waiter, 1, #client) == client
end)
local held = fence and 1 or 0
if not messages[1] then
  return held
end
table.insert(messages, 1, held)
return messages
