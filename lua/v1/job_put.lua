-- Adds a job, in place of any that waits under its id. Safe to run twice.
--
-- ARGV   ms to keep the receipt, id, value, "at", "in" or "within" (which keeps an earlier due time), µs
-- Reply  1; or for "within" a fence, which is below that of every later take

local id, value, timing, time = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

return once(ARGV[1], function()
  local due = timing == 'at' and math.max(time, AT_ONCE) or now_us() + time
  if timing == 'within' then
    due = math.min(due, math.abs(tonumber(redis.call('ZSCORE', DUE, id) or due)))
  end
  redis.call('HSET', JOBS, 'w' .. id, '0 ' .. value)
  schedule(id, due)
  return timing == 'within' and next_fence() or 1
end)
