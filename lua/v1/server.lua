-- Notes when clients first saw this run of the server take a write, and its count of evictions rise.
-- So a new client need not assume that either was just now. It needs no prelude. Safe to run twice.
--
-- KEYS   the record: "<run id> <since, in ms> <evictions> <since, in ms>"
-- ARGV   run id, the ms by which it surely took writes (or ""), its count of evictions
-- Reply  {the server's time in ms, since when it has taken writes, since when it has evicted nothing}

local KEPT_FOR_MS = '2592000000' -- 30 days

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local run, writable, evictions, quiet = string.match(redis.call('GET', KEYS[1]) or '', '^(%w+) (%d+) (%d+) (%d+)$')
if run ~= ARGV[1] then
  writable, evictions = math.min(now, tonumber(ARGV[2]) or now), nil
end
if evictions ~= ARGV[3] then
  quiet = now
end
redis.call('SET', KEYS[1], string.format('%s %.0f %s %.0f', ARGV[1], writable, ARGV[3], quiet), 'PX', KEPT_FOR_MS)
return { now, tonumber(writable), tonumber(quiet) }
