-- Ends a load, and wakes all who wait for it together. Does nothing if its lease is gone. Safe to run twice.
--
-- ARGV   owner, its fence, then "value", entry, ttl in ms (0 for none); or "failed", why, ms to remember it
-- Reply  1, or 0 when the lease had ended or was voided

local owner, fence, outcome, text, ttl = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]

local lock = read_lock()
if fence_of(lock, owner) ~= fence then
  return 0
end
remove_holder(lock, owner)
if outcome == 'value' then
  store(text, ttl)
end
for _, other in ipairs(redis.call('ZRANGE', QUEUE, 0, -1)) do -- one for each process, not for each caller
  local waiter = is_loader(other) and read_waiter(other)
  if waiter then
    if outcome == 'failed' then
      redis.call('HSET', FAILURES, other, text)
      redis.call('PEXPIRE', FAILURES, ttl)
    end
    remove_waiter(other)
    tell_to_look(other, waiter)
  end
end
hand_over(nil, nobody)
return 1
