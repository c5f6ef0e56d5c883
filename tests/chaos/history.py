"""What the workers saw: a file for each thread or task, a line of JSON for each observation.

A line is one unbuffered write, so it outlives a SIGKILL. A later line about one request replaces the
earlier. Times are `time.monotonic()`, which all processes on a machine share.
"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

WAITING, HOLDING, ENDED, LAPSED = "waiting", "holding", "ended", "lapsed"
BROKEN = "broken"  # lost sooner than its `remaining` had promised
CACHE_READ, CACHE_WRITE = "cache read", "cache write"


@dataclass(slots=True)
class Entry:
    actor: str
    name: str
    style: str  # how it was taken
    asked: float
    start: float
    state: str
    until: float  # it said `held` from `start` to here, or would have, had its process been running
    fence: int  # 0 where there are none; for the cache, the row's version
    noted: float


class Writer:
    def __init__(self, path):
        self._file = path.open("ab", buffering=0)

    def write(self, name, style, asked, start=0.0, state=WAITING, until=0.0, fence=0):
        fields = (name, style, asked, start, state, until, fence, time.monotonic())
        self._file.write(msgspec.json.encode(fields) + b"\n")


class History:
    """Follows the files in a folder as they grow."""

    def __init__(self, folder):
        self.folder = folder
        self.leases, self.cache_uses = [], []
        self.latest_by_actor = {}
        self.served_at = {}  # when each actor, and each name, last had a grant
        self._offsets, self._open = {}, {}

    def catch_up(self, actors=None):
        own = filter(Path.exists, [self.folder / f"{actor}.history" for actor in actors or ()])
        for path in own if actors else self.folder.glob("*.history"):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                *lines, unfinished = file.read().split(b"\n")
                self._offsets[path] = file.tell() - len(unfinished)
            actor = path.stem
            for line in lines:
                self._add(actor, *msgspec.json.decode(line))

    def _add(self, actor, name, style, asked, start, state, until, fence, noted):
        entry = self._open.get((actor, name))
        if entry and entry.asked == asked:
            entry.state, entry.until, entry.noted = sys.intern(state), until, noted
            return
        entry = Entry(actor, sys.intern(name), sys.intern(style), asked, start, state, until, fence, noted)
        self.latest_by_actor[actor] = entry
        if state != WAITING:
            self._open[actor, name] = entry
            (self.cache_uses if style in (CACHE_READ, CACHE_WRITE) else self.leases).append(entry)
            self.served_at[actor] = start
            self.served_at[name] = max(start, self.served_at.get(name, 0))
