-- Cancels a waiting job, or retries or drops a dead one. Safe to run twice.
--
-- ARGV   ms to keep the receipt, then "cancel", id; or "retry" or "drop", a dead job's number
-- Reply  1, or 0 if there is no such job, or if the retry would replace a newer one

local action, which = ARGV[2], ARGV[3]

return once(ARGV[1], function()
  if action == 'cancel' then
    redis.call('HDEL', JOBS, 'w' .. which)
    return redis.call('ZREM', DUE, which)
  end
  local job = action == 'retry' and redis.call('HGET', JOBS, 'd' .. which)
  if job then
    local id, _, start = read_job(job)
    if redis.call('ZSCORE', DUE, id) then
      return 0
    end
    redis.call('HSET', JOBS, 'w' .. id, '0 ' .. string.sub(job, start))
    schedule(id, now_us())
  end
  redis.call('HDEL', JOBS, 'd' .. which, 'e' .. which)
  return redis.call('ZREM', DEAD, which)
end)
