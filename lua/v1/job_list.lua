-- Counts a queue's jobs, and reads a page of the dead ones. It changes nothing.
--
-- ARGV   the number after which the page starts, its size
-- Reply  {waiting, how many of those are due, running, dead, {{number, job, error}, ...}}

local function count(key, least, most)
  return redis.call('ZCOUNT', key, least or '-inf', most or '+inf')
end

local page = {}
for _, number in ipairs(redis.call('ZRANGEBYSCORE', DEAD, '(' .. ARGV[1], '+inf', 'LIMIT', 0, ARGV[2])) do
  local job = redis.call('HGET', JOBS, 'd' .. number)
  if job then
    table.insert(page, { number, job, redis.call('HGET', JOBS, 'e' .. number) })
  end
end
return { count(DUE), count(DUE, '0', digits(now_us())), count(RUNNING), count(DEAD), page }
