-- For `takeover`: which holders may be replaced once their subscription has gone. Follows holders.lua.
--
-- PRESENCE maps an owner to "<run id> <takeover in ms> <end of its min_hold> <gone since, or 0>".
-- Subscribers are counted by one process, so an entry means nothing to a replica or after a restart.

local PRESENCE, CHANNELS = KEYS[7], ARGV[1]

local function this_run()
  local report = redis.pcall('INFO', 'server')
  return type(report) == 'string' and string.match(report, 'run_id:(%w+)')
end

-- Nil if that cannot be told.
local function subscribers_of(owner)
  return redis.pcall('PUBSUB', 'NUMSUB', CHANNELS .. string.match(owner, '^%x+'))[2]
end

-- Up to `count` entries as {owner, entry}. It drops those that it meets of owners that no longer hold.
local function some_present(lock, count)
  local page, present = redis.call('HRANDFIELD', PRESENCE, count, 'WITHVALUES'), {}
  for i = 1, #page, 2 do
    if fence_of(lock, page[i]) then
      table.insert(present, { owner = page[i], entry = page[i + 1] })
    else
      redis.call('HDEL', PRESENCE, page[i])
    end
  end
  return present
end
