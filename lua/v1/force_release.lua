-- Takes the lock from one holder, tells it, and hands the lock over. Safe to run twice.
--
-- ARGV   owner, its fence (0 for any), its client's channel; or a foreign lock's exact value, 0, ""
-- Reply  1 if that holder was removed, else 0

local owner, seen_fence, channel = ARGV[1], tonumber(ARGV[2]), ARGV[3]

local lock = read_lock()
local fence = fence_of(lock, owner)
if lock and lock.mode ~= NEWER and lock.value == owner then
  redis.call('DEL', LOCK)
  lock = nil
elseif fence and (fence == seen_fence or seen_fence == 0) then
  lock = remove_holder(lock, owner)
  redis.pcall('PUBLISH', channel, string.format('lost %.0f 0 %d ', fence, #owner) .. owner)
else
  return 0
end
hand_over(lock, nobody)
return 1
