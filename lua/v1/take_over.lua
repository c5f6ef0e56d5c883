-- Notes which holders have no subscription, removes those gone for long enough, and hands the lock over.
-- Safe to run twice.
--
-- ARGV   the start of a client's channel
-- Reply  {how many it removed, ms until the next could be (or -1), each owner that it removed...}

local lock = read_lock()
local removed, due_in, run = {}, -1, nil
for _, holder in ipairs(some_present(lock, BATCH)) do
  local its_run, takeover, rest_ends, gone_since = string.match(holder.entry, '^(%w+) (%d+) (%d+) (%d+)$')
  if lock and subscribers_of(holder.owner) == 0 then
    run = run or this_run()
    if its_run == run then
      if gone_since == '0' then
        gone_since = digits(now_ms() + 1)
        redis.call('HSET', PRESENCE, holder.owner, table.concat({ run, takeover, rest_ends, gone_since }, ' '))
      end
      local left = math.max(gone_since + takeover, tonumber(rest_ends)) - now_ms()
      if left > 0 then
        due_in = due_in < 0 and left or math.min(due_in, left)
      else
        redis.call('HDEL', PRESENCE, holder.owner)
        lock = remove_holder(lock, holder.owner)
        table.insert(removed, holder.owner)
      end
    end
  end
end
if removed[1] then
  hand_over(lock, nobody)
end
return { #removed, due_in, unpack(removed) }
