"""`takeover`: a holder whose subscription has been gone for that long is replaced.

The holder attends: it tells Redis that it is subscribed. From then on, any gap in a subscription cuts its
deadline to a share of `takeover`, until it has attended again. Waiters look for holders that have gone.
"""

from dataclasses import dataclass, field

from ..runtime import Runtime, Steps, Wakeup, backoff, now
from ..transport import REPLY_TIMEOUT, Failure, Transport
from . import protocol
from .history import History
from .keys import Keyspace, LockKeys
from .renewal import Watchdog
from .state import HELD, WAITING, Claim

LOOKS = 4  # in each `takeover`, so a dead holder is replaced within a quarter more than that


@dataclass(slots=True)
class _Attendance:
    again: Wakeup = field(default_factory=Wakeup)  # set when it must attend again, or has ended
    tried: Wakeup = field(default_factory=Wakeup)
    has_asked: bool = False  # so Redis may have its entry
    has_gap: bool = False  # since it last asked


class Takeovers:
    def __init__(
        self, runtime: Runtime, transport: Transport, keyspace: Keyspace, watchdog: Watchdog, history: History
    ) -> None:
        self._runtime, self._transport, self._keyspace = runtime, transport, keyspace
        self._watchdog, self._history = watchdog, history
        self._attending: dict[Claim, _Attendance] = {}
        self._waiting: dict[bytes, dict[Claim, None]] = {}  # by the lock's key

    # Holders

    def attend(self, claim: Claim) -> None:
        """For as long as it is held."""
        attendance = self._attending[claim] = _Attendance()
        self._runtime.spawn(self._keep_attending(claim, attendance))

    def await_attendance(self, claims: list[Claim], again: bool) -> Steps[None]:
        """So that a caller who is killed on its first line is replaced in time. `again`: for a min_hold."""
        attendances, deadline = list(filter(None, map(self._attending.get, claims))), now() + REPLY_TIMEOUT
        for attendance in attendances if again else ():
            attendance.tried = Wakeup()
            attendance.again.set()
        for attendance in attendances:
            if not attendance.tried.is_set:
                yield attendance.tried.until(deadline)
                attendance.tried.set()  # for a lease that re-enters

    def disconnected(self) -> None:
        for claim, attendance in list(self._attending.items()):
            if attendance.has_asked:
                attendance.has_gap = True
                claim.cut_off(moment := now())
                self._watchdog.watch(claim, moment)
            attendance.again.set()

    def recheck(self) -> None:
        for attendance in self._attending.values():
            attendance.again.set()

    def forget(self, claim: Claim) -> None:
        self._waiting.get(claim.keys.key, {}).pop(claim, None)
        if attendance := self._attending.pop(claim, None):
            attendance.again.set()
            attendance.tried.set()

    def _keep_attending(self, claim: Claim, attendance: _Attendance) -> Steps[None]:
        failures, options = 0, claim.options
        while claim.state == HELD:
            attendance.again, tried, pause = Wakeup(), attendance.tried, options.ttl / 3
            shard = self._transport.shard(claim.keys.slot)
            withdraws = bool(shard and not shard.can_push)  # it has given up its subscription for good
            if attendance.has_asked if withdraws else shard and shard.listen():
                attendance.has_asked, attendance.has_gap = True, False
                takeover, rest = 0 if withdraws else options.takeover, claim.rest(now())
                request = protocol.attend(self._keyspace, claim.keys, claim.owner, options, takeover, rest)
                reply = yield from self._transport.request(request, 0)
                if reply is True and not attendance.has_gap:
                    claim.reconnected(now())
                    self._watchdog.watch(claim, now())
                failures = 0 if reply is True or self._note_refusal(reply) else failures + 1
                pause = backoff(failures, options.takeover / 10) if failures else pause
                tried.set()
            elif withdraws:
                tried.set()
            yield attendance.again.until(now() + pause)

    # Waiters

    def watch_for(self, claim: Claim) -> None:
        """Until it stops waiting. A process looks once for all its waiters on a name."""
        if claim.keys.key not in self._waiting:  # first, so that no signal leaves an entry that nobody serves
            self._runtime.spawn(self._keep_looking(claim.keys))
        self._waiting.setdefault(claim.keys.key, {})[claim] = None

    def _keep_looking(self, keys: LockKeys) -> Steps[None]:
        try:
            while claim := next((c for c in self._waiting.get(keys.key, ()) if c.state == WAITING), None):
                look_at = now() + claim.options.takeover / LOOKS
                vacancy = yield from self.look(claim)
                yield Wakeup().until(min(look_at, now() + vacancy.due_in))
        finally:
            self._waiting.pop(keys.key, None)

    def look(self, claim: Claim) -> Steps[protocol.Vacancy]:
        """A failure is no news: the holder's ttl still runs."""
        reply = yield from self._transport.request(protocol.take_over(self._keyspace, claim.keys), 0)
        self._note_refusal(reply)
        if isinstance(reply, Failure):
            return protocol.Vacancy()
        self._history.took_over(claim, reply.removed)
        return reply

    def _note_refusal(self, reply: object) -> bool:
        """Says whether it is one."""
        if not (isinstance(reply, Failure) and reply.unsupported):
            return False
        self._transport.site.log_once("takeover's commands", reply, "a dead holder is replaced after its ttl")
        return True
