-- Ends a load, and wakes those who wait for it together. Does nothing if its lease is gone. Safe to run twice.
--
-- ARGV   owner, its fence, then "value", entry, ttl in ms (0 for none), stamps or "";
--        or "failed", why, ms to remember it
-- Reply  1, or 0 when the lease had ended or was voided

local owner, fence, outcome, text, ttl = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]

local lock = read_lock()
if fence_of(lock, owner) ~= fence then
  return 0
end
remove_holder(lock, owner)
if outcome == 'value' then
  store(text, ttl, ARGV[6])
end
dismiss_loaders(outcome == 'failed' and text, ttl)
hand_over(nil, nobody)
return 1
