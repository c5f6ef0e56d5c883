-- Keys, time and fences. This file opens every script; docs/format.md describes what it stores.
--
-- An owner is "<token> <pid> <host> <label>" and stands for one acquisition.
-- A mode is "x" (exclusive), "r" (any number of readers) or a semaphore's limit.
-- Lua prints large numbers with an exponent, so every number sent to Redis goes through digits().
-- %d will not do for a time or a fence: it is a C long, which has 32 bits on some servers.

local LOCK, FENCE, QUEUE, LAPSES, WAITERS, SHARERS = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local RECORD = '^redislock/1 (%w+) (%d+) (.*)$' -- LOCK's value: mode, fence, owner
local FENCE_LINGERS_MS = 60000

local function digits(number)
  return string.format('%.0f', math.floor(number))
end

local clock
local function now_us()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

-- The clock keeps fences rising when the counter is lost; the counter, when the clock steps back.
-- Returns the fence and its digits, which are slow to make.
local function next_fence()
  local fence = now_us()
  local text = digits(fence)
  local last = redis.call('SET', FENCE, text, 'PXAT', digits(fence / 1000 + FENCE_LINGERS_MS), 'GET')
  if last and tonumber(last) >= fence then
    fence = last + 1
    text = digits(fence)
    redis.call('SET', FENCE, text, 'PXAT', digits(fence / 1000 + FENCE_LINGERS_MS))
  end
  return fence, text
end

local function record(mode, fence_digits, owner)
  return 'redislock/1 ' .. mode .. ' ' .. fence_digits .. ' ' .. owner
end
