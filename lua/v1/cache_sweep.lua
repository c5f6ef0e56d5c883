-- Removes a page of the values, loads and filters that a snapshot may have brought back. All clients share
-- one cursor. It needs no prelude. Safe to run twice.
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
  local page = redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
  for _, key in ipairs(page[2]) do
    local stem, kind, name = string.match(key, '^(~rl{%d+})(%a+):(.*)$', #prefix + 1)
    if kind == 'value' or kind == 'bloom' then
      redis.call('UNLINK', key)
    elseif kind == 'load' then -- a load that had been voided, or the value that it has stored since
      redis.call('UNLINK', key, prefix .. stem .. 'value:' .. name)
    end
  end
  cursor = page[1] == '0' and 'done' or page[1]
end
redis.pcall('SET', KEYS[1], run_id .. ' ' .. cursor) -- at maxmemory, each client goes on by itself
return cursor
