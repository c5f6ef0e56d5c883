-- Gives an owner the first job that is due, and takes back one whose lease has run out. Safe to run twice.
--
-- ARGV   owner, ttl in µs, the most attempts (0 for no limit), µs by which the job may be early
-- Reply  the job, as in JOBS; or the µs until it is worth looking again, where 0 says at once

local owner, now = ARGV[1], now_us()

local function hold(job)
  redis.call('ZADD', RUNNING, digits(now + ARGV[2]), owner)
  return job
end

-- A removal first: a replica refuses it, and at maxmemory it lets workers empty the queue.
if redis.call('ZREM', RUNNING, owner) == 1 then
  local job = redis.call('HGET', JOBS, 'o' .. owner)
  if job then
    return hold(job)
  end
end

local holder, ends = unpack(redis.call('ZRANGE', RUNNING, '0', '0', 'WITHSCORES'))
ends = tonumber(ends or now + 3600000000)
if ends <= now then
  redis.call('ZREM', RUNNING, holder)
  local job, most = redis.call('HGET', JOBS, 'o' .. holder), tonumber(ARGV[3])
  if job then
    local _, attempts = read_job(job)
    local why = 'its worker died, or could not renew its lease'
    end_run(holder, job, most > 0 and attempts >= most and 'dead' or 'failed', AT_ONCE, why)
  end
end

local id, due = first_due()
if not id or tonumber(due) > now + ARGV[4] then
  return math.max(0, math.min(ends, tonumber(due or ends)) - now)
end
redis.call('ZREM', DUE, id)
local waiting = redis.call('HGET', JOBS, 'w' .. id)
if not waiting then -- evicted
  return 0
end
local attempts, start = string.match(waiting, '^(%d+) ()')
local _, fence = next_fence()
local job = string.format('%s %d %d ', fence, attempts + 1, #id) .. id .. string.sub(waiting, start)
if has_key(id) then
  redis.call('HSET', JOBS, 'o' .. owner, job, 'r' .. id, owner)
else
  redis.call('HSET', JOBS, 'o' .. owner, job)
end
redis.call('HDEL', JOBS, 'w' .. id)
return hold(job)
