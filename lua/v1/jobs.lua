-- A queue of jobs. Follows prelude.lua, for its clock and fences. Times are in µs.
--
-- A job's id is "=<its key>", or "#<a token>" if it has none. An id has at most one job waiting and one running.
-- DUE      id -> when its waiting job is due; negated while it must wait for the running one
-- RUNNING  owner -> when its lease ends
-- DEAD     a dead job's number, which is the time of its death
-- JOBS     "w<id>" -> "<attempts> <value>";  "r<key's id>" -> owner;  "e<number>" -> error;
--          "o<owner>" and "d<number>" -> "<fence> <attempts> <length of id> <id><value>"

local RUNNING, DUE, JOBS, DEAD, RECEIPT = KEYS[1], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local AT_ONCE = 1 -- a due time that is ahead of every other

local function has_key(id)
  return string.byte(id) == 61
end

-- Returns its id, its attempts, and where its value starts.
local function read_job(job)
  local attempts, length, start = string.match(job, '^%d+ (%d+) (%d+) ()')
  return string.sub(job, start, start + length - 1), tonumber(attempts), start + length
end

local function first_due()
  return unpack(redis.call('ZRANGEBYSCORE', DUE, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', '1'))
end

-- Idle workers sleep until the first job is due, so only a new first job is news to them.
local function schedule(id, due)
  local holder = has_key(id) and redis.call('HGET', JOBS, 'r' .. id)
  local must_wait = holder and redis.call('ZSCORE', RUNNING, holder)
  redis.call('ZADD', DUE, digits(must_wait and -due or due), id)
  if not must_wait and first_due() == id then
    local prefix, name = string.match(JOBS, '^(.-)~rl{%d+}(.*)$')
    redis.pcall('PUBLISH', prefix .. '~rl{}' .. name, 'look') -- pcall: the user may lack channels
  end
end

-- For an owner that has just left RUNNING. `outcome` is "done", "unused", "failed" or "dead".
-- A job that would wait again gives way to a newer one with its key.
local function end_run(owner, job, outcome, due, why)
  local id, attempts, start = read_job(job)
  redis.call('HDEL', JOBS, 'o' .. owner, 'r' .. id)
  local newer = has_key(id) and redis.call('ZSCORE', DUE, id)
  if outcome == 'dead' then
    local _, number = next_fence()
    redis.call('HSET', JOBS, 'd' .. number, job, 'e' .. number, why)
    redis.call('ZADD', DEAD, number, number)
  elseif outcome ~= 'done' and not newer then
    attempts = outcome == 'unused' and attempts - 1 or attempts
    redis.call('HSET', JOBS, 'w' .. id, digits(attempts) .. ' ' .. string.sub(job, start))
    schedule(id, due)
  end
  if newer then
    schedule(id, math.abs(tonumber(newer)))
  end
end

-- Makes a change once, however often its request is sent. It always writes: WAIT counts only writes.
local function once(keep_ms, change)
  local reply = tonumber(redis.call('GET', RECEIPT) or change())
  redis.call('SET', RECEIPT, digits(reply), 'PX', keep_ms)
  return reply
end
