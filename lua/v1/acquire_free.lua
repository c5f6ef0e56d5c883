-- The start of acquire.lua: nobody holds the lock and nobody waits for it.
-- It stands before the other files because Lua spends time on every function that it passes.

if redis.call('EXISTS', LOCK, LAPSES) == 0 then
  local fence, text = next_fence()
  redis.call('SET', LOCK, record(ARGV[2], text, ARGV[1]), 'NX', 'PX', ARGV[3])
  return fence
end
