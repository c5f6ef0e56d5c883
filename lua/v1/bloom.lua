-- A Bloom filter in one string, so that eviction takes all of it or none. It needs no prelude.
-- 64 bytes say "rb1 <b(uilding) or r(eady)> <cells> <hashes> <bits a cell> <build id>"; the cells follow.
-- A cell is a counter that sticks at its maximum: one bit, or four where keys can be removed.
--
-- ARGV   "begin", build id, header | "seal", build id | "test" or "remove", "", a key's two hashes
--        | "add", build id or "", two hashes for each key
-- Reply  1; 0 for a key that was never added; -1 when that build has been evicted or replaced;
--        -2 for a removal from a filter of bits. All but "remove" are safe to run twice.

local FILTER, HEADER_BYTES = KEYS[1], 64
local action, build = ARGV[1], ARGV[2]

local header = redis.call('GETRANGE', FILTER, 0, HEADER_BYTES - 1)
local state, cells, hashes, width, id = string.match(header, '^rb1 (%a) (%d+) (%d+) (%d) (%x+)')

-- Changes nothing, but is a write that WAIT can count.
local function touch()
  redis.call('SETRANGE', FILTER, 0, 'r')
end

if action == 'begin' then
  if build == id then
    touch() -- a second copy must not wipe what has been added since the first
  else
    redis.call('SET', FILTER, ARGV[3])
    -- All of it now: Redis may copy a string each time that it grows, so steps would only add stalls.
    local count, bits = string.match(ARGV[3], '^rb1 b (%d+) %d+ (%d)')
    redis.call('SETRANGE', FILTER, string.format('%.0f', HEADER_BYTES + math.ceil(count * bits / 8) - 1), '\0')
  end
  return 1
elseif build ~= '' and build ~= id then
  return -1
elseif action == 'seal' then
  redis.call('SETRANGE', FILTER, 4, 'r')
  return 1
elseif not state or (state ~= 'r' and action ~= 'add') then
  return 1 -- missing or half built: it lets every key through
end
cells, hashes, width = tonumber(cells), tonumber(hashes), tonumber(width)
local counter = 'u' .. width

-- The bit offsets of a key's cells, by enhanced double hashing.
local function offsets(argument)
  local at, stride, found = ARGV[argument] % cells, ARGV[argument + 1] % cells, {}
  for i = 1, hashes do
    found[i] = string.format('%.0f', HEADER_BYTES * 8 + at * width)
    at, stride = (at + stride) % cells, (stride + i) % cells
  end
  return found
end

local function on_cells(operation, found, amount)
  local words = { 'OVERFLOW', 'SAT' }
  for _, offset in ipairs(found) do
    local last = #words
    words[last + 1], words[last + 2], words[last + 3], words[last + 4] = operation, counter, offset, amount
  end
  return redis.call('BITFIELD', FILTER, unpack(words))
end

if action == 'add' then
  touch()
  for argument = 3, #ARGV, 2 do
    on_cells('INCRBY', offsets(argument), '1')
  end
  return 1
elseif action == 'remove' and width == 1 then
  return -2
end

local found, not_stuck = offsets(3), {}
for i, count in ipairs(on_cells('GET', found)) do
  if count == 0 then
    return 0
  elseif count < 2 ^ width - 1 then
    table.insert(not_stuck, found[i])
  end
end
if action == 'remove' and not_stuck[1] then
  on_cells('INCRBY', not_stuck, '-1')
end
return 1
