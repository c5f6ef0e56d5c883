-- Ends an owner's hold or its wait, and hands the lock over. Safe to run twice.
--
-- ARGV   owner, ms for which the lock must stay taken (min_hold)
-- Reply  1 if the owner held the lock, else 0;
--        or {that number, message, ...} when waiters of the same client were granted it, or there is more to do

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
  if lock and (was_first or lock.owner == 'rest:' .. owner) then
    nudge() -- nobody else may know of a rest: this waiter has left, or the last nudge was unfinished
  end
end

local client = string.match(owner, '^%x+%-')
local _, messages = hand_over(lock, function(waiter)
  return client and string.sub(waiter, 1, #client) == client
end)
if unfinished then
  -- A client releases a grant that it does not wait for. So this one makes it run the script again.
  table.insert(messages, grant_message(owner, 0, '0'))
end
local held = fence and 1 or 0
if not messages[1] then
  return held
end
table.insert(messages, 1, held)
return messages
