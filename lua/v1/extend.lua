-- Makes a hold last at least `ttl` ms from now; with 0, only checks it. Safe to run twice.
--
-- KEYS   for an exclusive hold LOCK alone, which keeps working while a cluster moves the slot
-- ARGV   owner, ttl in ms
-- Reply  1, or 0 when the owner does not hold the lock

local owner, ttl = ARGV[1], tonumber(ARGV[2])

local lock = read_lock()
if not fence_of(lock, owner) then
  return 0
end
prolong(lock, owner, ttl)
return 1
