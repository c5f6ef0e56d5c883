-- Writes a lease back, with its fence, after a restart has lost it. The higher fence wins. Safe to run twice.
--
-- ARGV   owner, mode, fence, ttl in ms, the server's time in ms at which the restart grace ends
-- Reply  1 if the owner holds the lock, else 0

local owner, mode, fence, ttl = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

local lock = read_lock()
if fence_of(lock, owner) then
  prolong(lock, owner, ttl)
  return 1
elseif now_ms() >= tonumber(ARGV[5]) or lock and not lock.owner then
  return 0
end
while not has_room(lock, mode) do
  local rival = lock.owner ~= GROUP and lock.owner
    or string.sub(redis.call('ZREVRANGEBYSCORE', SHARERS, '(0', '-inf', 'LIMIT', 0, 1)[1], 2)
  if (fence_of(lock, rival) or 0) > fence then
    return 0
  end
  lock = remove_holder(lock, rival)
end
remove_waiter(owner)
add_holder(lock, owner, mode, fence, ttl)
return 1
