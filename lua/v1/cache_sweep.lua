-- Removes a page of the values, loads, tags and filters that a snapshot may have brought back. All clients share
-- one cursor. It needs no prelude. Safe to run twice.
--
-- There are two passes, and the second's cursors begin with "v". Until the first has removed a voided load,
-- that can store its value on a page which has been swept.
--
-- KEYS   the record: "<run id> <cursor, or done>"
-- ARGV   run id, when to sweep ("always", "if recorded" of another run, "never"), the caller's own cursor,
--        the prefix, a pattern for its keys
-- Reply  the next cursor, or "done"

local run_id, when, own_cursor, prefix, pattern = unpack(ARGV)

local run, cursor = string.match(redis.call('GET', KEYS[1]) or '', '^(%w+) (%w+)$')
if run == run_id and cursor == 'done' then
  return cursor
elseif run ~= run_id then
  cursor = (when == 'always' or when == 'if recorded' and run) and own_cursor or 'done'
end
if cursor ~= 'done' then
  local pass, place = string.match(cursor, '^(v?)(%d+)$')
  local page = redis.call('SCAN', place, 'MATCH', pattern, 'COUNT', 1000)
  for _, key in ipairs(page[2]) do
    local kind = string.match(key, '^~rl{%d+}(%a+):', #prefix + 1)
    if pass == 'v' and kind == 'value' or pass == '' and (kind == 'load' or kind == 'bloom' or kind == 'tag') then
      redis.call('UNLINK', key)
    end
  end
  cursor = page[1] ~= '0' and pass .. page[1] or pass == '' and 'v0' or 'done'
end
redis.pcall('SET', KEYS[1], run_id .. ' ' .. cursor) -- at maxmemory, each client goes on by itself
return cursor
