"""A main thread whose signal handler raises at random moments, as Ctrl-C or a soft time limit does.

This is plain sync code, because an adapter between `with` and the lock could itself drop an exit.
"""

import contextlib
import itertools
import os
import signal
import sys
import time

from redislock import LockError, current_lease

from .history import ENDED
from .workload import BUSY, STYLES, TTL, lock_for

MARK = "interrupted"  # the label of its leases, and the start of its own names and cache keys
TIMEOUT = 10
DELAYS = (0.001, 0.001, 0.003, 0.01)  # the longest until a signal: within one step, or after a wait


class SoftLimit(Exception):
    pass


class Interrupted:
    def __init__(self, client, cache, writer, random, styles, fenced):
        self.client, self.cache, self.writer, self.random = client, cache, writer, random
        self.fenced = fenced
        self.styles = [style for style in styles if style != "fenced"]
        self.serial = itertools.count()
        self.raised = self.key = None
        self.excused = False

    def suffer(self, seconds):
        """Returns the number of signals. Whatever is wrong goes to stderr."""
        signal.signal(signal.SIGALRM, self._raise)
        sys.unraisablehook = self._unraisable
        end, keys = time.monotonic() + seconds, []
        while time.monotonic() < end:
            self._work_until_interrupted()
            keys.append(self.key)
        for key in filter(
            None, keys
        ):  # a load that was left must not keep this process's next reader waiting
            self.cache.get_or_load(key, int, ttl=TTL, timeout=TIMEOUT)
        return len(keys)

    def _raise(self, _signal, frame):
        kind = self.random.choice([SoftLimit, TimeoutError, KeyboardInterrupt])
        self.raised = kind(f"at {frame.f_code.co_filename}:{frame.f_lineno}")
        raise self.raised

    def _unraisable(self, report):
        """Python drops what is raised inside a finalizer, and no library can help that."""
        if report.exc_value is self.raised:
            self.excused = True
        else:
            sys.__unraisablehook__(report)

    def _work_until_interrupted(self):
        self.excused = False
        try:
            signal.setitimer(signal.ITIMER_REAL, self.random.uniform(0.0001, self.random.choice(DELAYS)))
            while not self.raised:
                with contextlib.suppress(LockError):
                    self._step()
        except BaseException as error:
            if error is not self.raised:
                raise
        else:
            if not self.excused:
                print(f"a signal handler's exception was swallowed: {self.raised!r}", file=sys.stderr)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.raised = None

    def _step(self):
        own, self.key = f"{MARK}-{os.getpid()}-{next(self.serial)}", None
        if self.cache and self.random.random() < 0.3:
            self.key = own
            if self.random.random() < 0.5:
                self.cache.get_or_load(own, int, ttl=TTL, timeout=TIMEOUT)
            else:
                self.cache.write(own, int, timeout=TIMEOUT)
            return
        style = self.random.choice(self.styles)
        # On the names of the others it also waits, and is handed locks.
        pool = self.random.choice([BUSY.names(STYLES[style][1]), [f"{{{own}}}", f"{{{own}+}}"]])
        names = self.random.sample(pool, 2 if style == "lock_all" else 1)
        asked, options = time.monotonic(), {"ttl": TTL, "timeout": TIMEOUT, "label": MARK}
        if self.random.random() < 0.8:
            with lock_for(self.client, style, names, **options) as lease:
                self._body(style, names, lease, asked)
        else:
            templates = [name.replace("{", "{{").replace("}", "}}") for name in names]
            decorator = lock_for(self.client, style, templates, **options)
            decorator(lambda: self._body(style, names, current_lease(), asked))()

    def _body(self, style, names, lease, asked):
        start = time.monotonic()
        fences = lease.fences if self.fenced else dict.fromkeys(names, 0)
        if style == "reentrant":
            with self.client.lock(names[0], reentrant=True):
                lease.extend(TTL)
        elif style == "call":
            lease.call("PING")
        # Only what has been seen, and no promise: the line that would take one back might never be written.
        seen = time.monotonic()
        if lease.held:
            for name, fence in fences.items():
                self.writer.write(name, style, asked, start, ENDED, seen, fence)
