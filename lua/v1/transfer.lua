-- Moves a hold to another owner, under a new fence. Safe to run twice.
--
-- ARGV   owner, new owner, ttl in ms
-- Reply  the new fence, or 0 when neither of them holds the lock

local owner, heir, ttl = ARGV[1], ARGV[2], tonumber(ARGV[3])

local lock = read_lock()
local fence = fence_of(lock, heir)
if fence then
  prolong(lock, heir, ttl)
  return fence
elseif not fence_of(lock, owner) then
  return 0
end
local mode = lock.mode
lock = remove_holder(lock, owner)
fence = next_fence()
add_holder(lock, heir, mode, fence, ttl)
nudge()
return fence
