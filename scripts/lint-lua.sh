#!/bin/sh
# Lints each script as Redis gets it, joined to its preludes, so that an undefined name shows.
set -eu
rm -rf build/lua && mkdir -p build/lua
.venv/bin/python -c '
from pathlib import Path
from redislock.transport.requests import Script
import redislock.cache.protocol as cache, redislock.locks.scripts as locks
import redislock.coordination.latch as latch, redislock.coordination.rate_limit_protocol as rate
import redislock.jobs.protocol as jobs
for script in (vars(jobs) | vars(locks) | vars(cache) | vars(latch) | vars(rate)).values():
    if isinstance(script, Script):
        Path("build/lua", script.name + ".lua").write_bytes(script.source)
'
# No script uses all of a prelude, hence 211 (unused). 4xx: a function's argument may share a script's name for it.
luacheck --quiet --std lua51 --read-globals redis KEYS ARGV --max-line-length 120 --ignore 211 431 -- build/lua
