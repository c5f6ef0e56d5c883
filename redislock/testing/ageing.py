"""`Server.advance`. No clock moves: what expires is made older, both in Redis and in this process."""

import contextlib
import math
from functools import partial
from typing import Any

import redis

from ..errors import LockUnavailable
from ..locks.options import Duration, covering, seconds
from ..locks.session import Session
from ..locks.state import HELD, Claim
from ..runtime import now
from .local import is_at, sessions_at

# ARGV: the ms that pass, then pairs of an owner and the ms that it has left, which this process knows best:
# it would have renewed some, and a renewal that was on its way may have undone the last advance.
# Waiters keep their places, because their heartbeats would have gone on. They are told to look again.
_AGE = """
local passed, left = tonumber(ARGV[1]), {}
for i = 2, #ARGV, 2 do
  left[ARGV[i]] = tonumber(ARGV[i + 1])
end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local untouched = {}
local kinds = 'queue lapses fence server presence rate-rules rate-queue jobs-receipt'
for kind in string.gmatch(kinds, '%S+') do
  untouched[kind] = true
end

local function aged(life, owner)
  return math.min(life, left[owner or ''] or life - passed)
end

local function set_life(key, life)
  redis.call('PEXPIRE', key, string.format('%.0f', life))
end

local function age_sharers(key, lock)
  local sharers, longest = redis.call('ZRANGEBYSCORE', key, '(0', '+inf', 'WITHSCORES'), 0
  for i = 1, #sharers, 2 do
    local life = aged(sharers[i + 1] - now, sharers[i])
    redis.call('ZADD', key, string.format('%.0f', now + life), sharers[i])
    longest = math.max(longest, life)
  end
  set_life(key, longest)
  if redis.call('TYPE', lock).ok == 'string' and string.find(redis.call('GET', lock), ' 0 group$') then
    set_life(lock, longest)
  end
end

local function wake_waiters(key)
  local waiters = redis.call('HGETALL', key)
  for i = 1, #waiters, 2 do
    local channel = string.match(waiters[i + 1], ' PUBLISH (.*)$')
    if channel then
      redis.call('PUBLISH', channel, string.format('look 0 0 %d ', #waiters[i]) .. waiters[i])
    end
  end
end

-- A rate limit's admissions are times in µs. Its rules keep their lapses, which is only the longer.
local function age_admissions(key)
  local log = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  for i = 1, #log, 2 do
    redis.call('ZADD', key, string.format('%.0f', log[i + 1] - passed * 1000), log[i])
  end
end

-- Due times and leases are in µs. A due time is negated while its key is being worked on.
local function age_jobs(key, are_leases)
  local jobs = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  for i = 1, #jobs, 2 do
    local at = tonumber(jobs[i + 1])
    local sooner = math.max(math.abs(at) - passed * 1000, 1) * (at < 0 and -1 or 1)
    local lease_ends = are_leases and (now + aged(at / 1000 - now, jobs[i])) * 1000
    redis.call('ZADD', key, string.format('%.0f', lease_ends or sooner), jobs[i])
  end
end

for _, key in ipairs(redis.call('KEYS', '*')) do
  local prefix, kind, name = string.match(key, '^(.-)~rl{%d+}([%l-]+):?(.*)$')
  kind = kind and string.gsub(kind, '^load%-', '')
  local life = redis.call('PTTL', key)
  if kind == 'sharers' then
    age_sharers(key, prefix .. name)
  elseif kind == 'rate' then
    age_admissions(key)
  elseif kind == 'jobs-due' or kind == 'jobs-running' then
    age_jobs(key, kind == 'jobs-running')
    redis.call('PUBLISH', prefix .. '~rl{}jobs:' .. name, 'look')
  elseif kind == 'waiters' then
    wake_waiters(key)
  elseif life >= 0 and not untouched[kind or ''] then
    local value = redis.call('TYPE', key).ok == 'string' and redis.call('GET', key) or ''
    local owner = string.match(value, '^redislock/1 %w+ %d+ (.*)$') or string.match(value, '^rc1 w 0 (.*)$')
    if owner ~= 'group' then
      set_life(key, aged(life, owner))
    end
  end
end
"""
DATABASES = 16


def advance(port: int, duration: Duration) -> None:
    passed, own = seconds("seconds", duration, most=100 * 366 * 86400), sessions_at(port)
    with contextlib.ExitStack() as stack:
        for session in own:  # so that no claim begins or is renewed between the two halves
            stack.enter_context(session.runtime.mutex)
        lasting: list[bytes | int] = []
        for session in own:
            # A quorum ages with its first node.
            here = passed if is_at(session.config.targets[0], port) else 0
            for claim in list(session.claims.values()):
                lasting += claim.owner, math.ceil(_age(claim, here) * 1000)
        _age_keys(port, math.ceil(passed * 1000), lasting)
        for session in own:
            for claim in list(session.claims.values()):
                claim.expire(now())
            _empty_local_tiers(session)
            session.runtime.soon(partial(_look_again, session))


def _age(claim: Claim, passed: float) -> float:
    """Returns the seconds for which Redis must keep it."""
    if claim.state != HELD:
        return claim.options.ttl  # a grant may be on its way
    claim.age(passed, moment := now())
    held_for = covering(claim.paid_until - moment) if claim.paid_until > moment else 0
    return max(held_for, claim.rest(moment))


def _age_keys(port: int, passed_ms: int, lasting: list[bytes | int]) -> None:
    connection: Any = redis.Connection(  # type: ignore[no-untyped-call]
        host="127.0.0.1", port=port, socket_timeout=20, protocol=2
    )

    def run(*command: str | bytes | int) -> object:
        connection.send_command(*command)
        return connection.read_response()

    try:
        for database in range(DATABASES):
            run("SELECT", database)
            if run("DBSIZE"):
                run("EVAL", _AGE, 0, passed_ms, *lasting)
    except redis.RedisError as error:
        raise LockUnavailable(
            f"advance() needs a running server with {DATABASES} databases and no password: {error}"
        ) from error
    finally:
        connection.disconnect()


def _empty_local_tiers(session: Session) -> None:
    for channel, listeners in session.servers.transports[0].site.listeners.items():
        for tier in listeners if b"~rl{}invalidated:" in channel else ():
            tier.disconnected()


def _look_again(session: Session) -> None:
    """Wakes those who wait, which only the session's own thread may do."""
    for transport in session.servers.transports:
        transport.site.tell_listeners_of_gap()
    session.recheck(lambda _slot: True)
