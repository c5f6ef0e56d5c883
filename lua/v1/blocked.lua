-- Notes beside a lock's waiters that one of its holders is itself waiting, for another lock. Safe to run twice.
--
-- ARGV   "!<owner>" if that can never end by itself, else "?<owner>"; the wait; "set" or "clear"

local field, wait = ARGV[1], ARGV[2]
local LASTS_MS = 3000 -- it is set again every second

-- A waiter that is killed leaves its note, and the hash of a busy lock never expires.
local function drop_some_lapsed()
  local sample = redis.pcall('HRANDFIELD', WAITERS, 20, 'WITHVALUES') -- an older ACL lacks it
  for i = 1, #sample, 2 do
    local lapses = string.find(sample[i], '^[!?]') and string.match(sample[i + 1], '^%d+')
    if lapses and tonumber(lapses) * 1000 <= now_us() then
      redis.call('HDEL', WAITERS, sample[i])
    end
  end
end

if ARGV[3] == 'set' then
  redis.call('HSET', WAITERS, field, digits(now_us() / 1000 + LASTS_MS) .. ' ' .. wait)
  redis.call('PEXPIRE', WAITERS, digits(math.max(LASTS_MS, redis.call('PTTL', WAITERS))))
  drop_some_lapsed()
elseif string.match(redis.call('HGET', WAITERS, field) or '', ' (.*)') == wait then
  redis.call('HDEL', WAITERS, field)
end
return 1
