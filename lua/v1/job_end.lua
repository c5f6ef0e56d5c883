-- Ends an owner's work on its job. Does nothing if its lease has run out. Safe to run twice.
--
-- ARGV   owner, the outcome as for end_run, µs until a failed job is due again, the error
-- Reply  1 if the owner held a job, else 0

local owner, outcome = ARGV[1], ARGV[2]

if tonumber(redis.call('ZSCORE', RUNNING, owner) or 0) <= now_us() then
  return 0
end
redis.call('ZREM', RUNNING, owner)
local job = redis.call('HGET', JOBS, 'o' .. owner)
if job then
  end_run(owner, job, outcome, outcome == 'failed' and now_us() + ARGV[3] or AT_ONCE, ARGV[4])
end
return 1
