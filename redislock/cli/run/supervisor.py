"""Lets the job run only while the lease is safe."""

import math
import os
import signal

from ...api.lease import Lease
from ...errors import LockError, LockLost
from ...runtime import now
from .inbox import FORWARDED, STOPS, WANTS_TERMINAL, Inbox
from .job import Job
from .keeper import LONGEST_SLEEP

LINGER = 1.0  # for what the command leaves running, such as a `tee` with its last lines
LINGER_POLL = 0.02
NOT_RENEWED = "could not be renewed in time"


class Supervisor:
    def __init__(self, lease: Lease, job: Job, inbox: Inbox, ttl: float, max_hold: float) -> None:
        self._lease, self._job, self._inbox, self._ttl = lease, job, inbox, ttl
        self._hold_ends = now() + max_hold
        # How long before the lease's end each signal goes. A healthy lease has two thirds of its ttl left.
        self._term_lead = min(ttl / 4, max_hold / 4, 10.0)
        self._kill_lead = min(ttl / 10, max_hold / 10, 1.0)
        self._lease_ends = self._paid_until()
        self._cause: str | None = None  # why the job is being ended

    def run(self) -> int:
        """The command's status, once its whole group has gone. Raises `LockLost` if it had to be ended."""
        lease = self._lease
        lease.check()
        self._job.start({"REDISLOCK_NAME": lease.name, "REDISLOCK_FENCE": str(lease.fence)}, self._kill_time)
        try:
            self._supervise()
        finally:
            status = self._job.finish()
        lease.check()
        if self._cause:
            raise LockLost(f"ended the command because lock {lease.name!r} {self._cause}", name=lease.name)
        return status

    def _paid_until(self) -> float:
        """Not `remaining`, which falls during each reconnection under --takeover. A loss wakes us."""
        return self._lease._state.claims[0].paid_until if self._lease.held else now()

    @property
    def _kill_time(self) -> float:
        return self._lease_ends - self._kill_lead

    def _supervise(self) -> None:
        """Returns when the group is empty, or must be killed."""
        job, term_sent = self._job, False
        leftovers_end = math.inf
        while True:
            if stopped_by := job.reap():
                self._job_stopped(stopped_by)
            if job.returncode == -signal.SIGKILL and now() >= self._kill_time:  # the keeper's doing
                self._cause = self._cause or NOT_RENEWED
            if job.has_gone:
                return
            self._follow_lease()
            if job.returncode is not None:
                leftovers_end = min(leftovers_end, now() + LINGER + self._term_lead)
            ends = min(self._lease_ends, leftovers_end)
            if self._lease.lost or now() >= ends - self._kill_lead:
                return
            if not term_sent and (self._cause or now() >= leftovers_end - self._term_lead):
                term_sent = True
                job.send(signal.SIGTERM)
            due = ends - (self._kill_lead if term_sent else self._term_lead)
            longest = LONGEST_SLEEP if job.returncode is None else LINGER_POLL
            for number in self._inbox.wait(min(due - now(), longest)):
                self._signalled(number)

    def _follow_lease(self) -> None:
        """Once TERM is due there is no way back: a job that has been told to stop has not done its work."""
        if self._cause:
            return
        self._lease_ends = self._paid_until()
        if now() < self._lease_ends - self._term_lead:
            self._job.kill_at(self._kill_time)
        elif self._lease_ends > self._hold_ends - self._kill_lead:
            self._cause = "was about to reach --max-hold"
        else:
            self._cause = NOT_RENEWED

    def _signalled(self, number: int) -> None:
        if number in FORWARDED:
            self._job.send(number)
        elif number in WANTS_TERMINAL and self._job.take_terminal_back():
            os.killpg(0, signal.SIGCONT)  # a neighbour in our pipeline was stopped for using it
        elif number in STOPS:
            self._suspend(number, os.getpid())

    def _job_stopped(self, number: int) -> None:
        job = self._job
        if number in WANTS_TERMINAL and job.lend_terminal():
            job.send(signal.SIGCONT)
        elif number in WANTS_TERMINAL or job.has_terminal:
            # The shell knows only our group, so all of that must stop, as if the terminal had done it.
            self._suspend(number if number in STOPS else signal.SIGTSTP, 0)

    def _suspend(self, number: int, whom: int) -> None:
        """A stopped wrapper renews nothing, so the job stops first, and goes on only with a fresh lease."""
        job = self._job
        job.send(signal.SIGSTOP)
        job.take_terminal_back()
        if not self._inbox.stop(number, whom) and number in WANTS_TERMINAL:
            job.send(signal.SIGHUP)  # nobody is left to bring it to the foreground
        try:
            self._lease.extend(self._ttl)
        except LockError as error:
            raise LockLost(f"killed the suspended command: {error}", name=self._lease.name) from None
        job.resume()
