-- Admits one caller if fewer than `limit` were admitted in the last `per`, and that leaves room for every
-- waiter ahead of it. Nothing is booked in advance: a caller counts from when it asks and gets in, so one
-- that wakes late cannot crowd a later window. It needs no prelude. Safe to run twice.
--
-- KEYS   LOG: token -> when it was admitted. RULES: each `per` in use. QUEUE: token -> its place.
--        In those two, "#<member>" -> minus the time at which the member lapses. All times are in µs.
-- ARGV   token, limit, per, and its place: "" not to wait, "0" if it has none yet
-- Reply  1, or {its place, µs until its turn, µs until it must ask again}.
--        The last is 0 if there were too many lapsed waiters to tell.

local LOG, RULES, QUEUE = KEYS[1], KEYS[2], KEYS[3]
local BATCH = 100
local RULE_LINGERS = 1e6 -- so that a busy limit notes its rule once a second, and not at each call
local MAY_BE_LATE = 2e6 -- a waiter, before those behind it take it for dead

local function digits(number)
  return string.format('%.0f', number)
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local token, limit, per = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local function score_at(key, index)
  return tonumber(redis.call('ZRANGE', key, digits(index), digits(index), 'WITHSCORES')[2])
end

-- Returns the ms at which the key now expires: with the last of its members.
local function put(key, member, score, lapses)
  redis.call('ZADD', key, digits(score), member, digits(-lapses), '#' .. member)
  local expiry = digits(math.ceil(-score_at(key, 0) / 1000))
  redis.call('PEXPIREAT', key, expiry)
  return expiry
end

-- Says whether it got them all.
local function drop_lapsed(key)
  local lapsed = redis.call('ZRANGEBYSCORE', key, digits(-now), '(0', 'LIMIT', 0, BATCH)
  for _, mark in ipairs(lapsed) do
    redis.call('ZREM', key, mark, string.sub(mark, 2))
  end
  return #lapsed < BATCH
end

local used = redis.call('ZCOUNT', LOG, digits(now - per), '+inf')
local has_queue = redis.call('EXISTS', QUEUE) == 1
local ahead, is_sure, place = 0, true, tonumber(ARGV[4]) or 0
if place == 0 then
  place = now
end
if has_queue then
  is_sure = drop_lapsed(QUEUE)
  place = tonumber(redis.call('ZSCORE', QUEUE, token) or place)
  ahead = redis.call('ZCOUNT', QUEUE, 0, '(' .. digits(place))
end

-- If an earlier copy of this request got in, the caller has its room. It counts from now, when it may learn so.
local is_admitted = used + ahead < limit
  or (used <= limit and tonumber(redis.call('ZSCORE', LOG, token) or 0) >= now - per)
local is_untidy = false
if is_admitted then
  redis.call('ZADD', LOG, digits(now), token)
  local older = redis.call('ZRANK', LOG, token)
  is_untidy = older == 0 or older - used >= BATCH / 2 -- a new key has no expiry yet
end

-- The log is kept for the longest `per` in use, so that a caller with a shorter one does not blind the others.
if is_untidy or -(redis.call('ZSCORE', RULES, '#' .. ARGV[3]) or 0) < now + per then
  drop_lapsed(RULES)
  redis.call('PEXPIREAT', LOG, put(RULES, ARGV[3], per, now + per + RULE_LINGERS))
  local old = redis.call('ZRANGEBYSCORE', LOG, 0, '(' .. digits(now - score_at(RULES, -1)), 'LIMIT', 0, BATCH)
  if #old > 0 then
    redis.call('ZREM', LOG, unpack(old))
  end
end

if has_queue and (is_admitted or (is_sure and ARGV[4] == '')) then
  redis.call('ZREM', QUEUE, token, '#' .. token)
end
if is_admitted then
  return 1
end

-- Each `limit` waiters ahead take a whole window. Then one admission must age out for each of the rest, and for us.
local turn = math.floor(ahead / limit) * per
local in_the_way = limit - ahead % limit
if used >= in_the_way then
  turn = turn + score_at(LOG, -in_the_way) + per + 1 - now
end
-- Those ahead may leave, so it asks before its turn too: the further back, the more seldom.
local look_in = is_sure and math.min(turn, 5e5 + ahead * 5e3, 5e6) or 0
if ARGV[4] ~= '' then
  put(QUEUE, token, place, now + look_in + MAY_BE_LATE)
end
return { digits(place), digits(turn), digits(look_in) }
