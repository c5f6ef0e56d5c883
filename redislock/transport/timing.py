"""The one rule for time limits: slow is not down.

A server is late only when no byte has come for longer than both the request's own `reply_timeout` and a few
of the round trips that it has lately taken. Time for which this process was held up does not count.
"""

import math

ROUND_TRIPS = 3
MOST_STRETCH = 8  # times a request's own limit
# A late connection is kept while another is opened. If neither speaks, the request fails this much later.
OVERTIME = 1.5
SLOWEST_UPLOAD = 250_000  # bytes a second. What lies in the system's send buffer shows no progress.
STEP, LONGEST_STEP = 1.5, 6.0  # for each step of connecting; it doubles while steps time out
FIRST_CONNECTION = 5.0  # for all of them, with a name server and a credential provider of unknown speed
LONGEST_PARDON = 20.0
HOPELESS = 60.0  # an attempt to connect is given up, though it has not failed
FAR = 0.0004  # a best round trip above this is worth more connections; below it, larger batches
ENOUGH_BATCHES = 50  # to trust that figure


def pardon(lateness: float) -> float:
    """How much silence to overlook after a timer was this late. A reply needs about five turns as slow."""
    return 5 * lateness if lateness > 0.1 else 0


class Timing:
    """What has been measured of one way to a server."""

    def __init__(self, users_connect_timeout: float) -> None:
        self._least_step = max(STEP, users_connect_timeout)
        self._users, self.step = users_connect_timeout, self._least_step
        self._recent = 0.0
        self._best, self._batches = math.inf, 0
        self.connecting_takes = FIRST_CONNECTION / 2

    def replied(self, round_trip: float) -> None:
        self._recent = round_trip if round_trip > self._recent else (self._recent + round_trip) / 2
        self._batches += 1
        if round_trip < self._best:
            self._best = round_trip

    def connected(self, duration: float) -> None:
        self.connecting_takes = duration
        self._recent = max(self._recent, duration / 4)
        self.step = max(self._least_step, min(duration, LONGEST_STEP))

    def step_timed_out(self) -> None:
        self.step = max(self._least_step, min(self.step * 2, LONGEST_STEP))

    @property
    def is_far(self) -> bool:
        return self._best >= FAR and self._batches >= ENOUGH_BATCHES

    def for_reply(self, reply_timeout: float) -> float:
        return max(reply_timeout, min(ROUND_TRIPS * self._recent, MOST_STRETCH * reply_timeout))

    def for_connection(self, reply_timeout: float) -> float:
        return max(OVERTIME * self.for_reply(reply_timeout), 2 * self.connecting_takes, self._users)
