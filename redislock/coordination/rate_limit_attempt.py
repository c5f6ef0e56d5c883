"""One caller's way through a rate limit: ask, wait in line, and give back what it will not use."""

from ..errors import LockTimeout
from ..locks.cleanup import GRACE
from ..locks.session import Session
from ..runtime import Steps, Wakeup, now
from ..transport import Failure
from .rate_limit_protocol import ADMIT, NO_PLACE_YET, NO_WAIT, Full, Rule

STALE = 0.5  # an admission that took this long to reach its caller is dated afresh


class Attempt:
    __slots__ = ("_may_be_stored", "_rule", "_session", "_token", "_transport")

    def __init__(self, session: Session, rule: Rule) -> None:
        self._session, self._rule = session, rule
        self._transport = session.servers.only("a rate limit")
        self._token = b""
        self._may_be_stored = False

    def run(self, timeout: float, may_fail: bool = False) -> Steps[bool]:
        """If this raises or is closed, `undo` must follow."""
        session, rule = self._session, self._rule
        session.require_open()
        self._token, self._may_be_stored = session.new_token(), True
        asked_at = now()
        deadline, outage = asked_at + timeout, session.config.caution.usual_ttl
        place, was_stale, has_copies = NO_PLACE_YET, False, False
        try:
            session.waits.add(self)
            while True:
                waiting, gives_up_at = asked_at < deadline, asked_at + outage
                reply = yield from self._transport.request(
                    rule.admit(self._token, place if waiting else NO_WAIT),
                    deadline if deadline < gives_up_at else gives_up_at,
                    deadline,
                )
                if isinstance(reply, float):
                    if was_stale or now() - reply < STALE:
                        return True
                    was_stale = has_copies = True  # only once, or a slow link would never get in
                elif isinstance(reply, Failure):
                    raise self._transport.unavailable(f"pass rate limit {rule.name!r}", reply, ADMIT)
                else:
                    place, has_copies = reply.place, has_copies or reply.resent
                    if waiting:
                        was_stale = False
                        yield from self._sleep_until(min(now() + reply.look_in, deadline))
                    elif reply.look_in:
                        self._may_be_stored = has_copies  # the script has taken us out of the queue
                        if not may_fail:
                            raise self._timed_out(timeout, reply)
                        yield from self.undo()
                        return False
                session.require_open()
                asked_at = now()
        finally:
            session.waits.discard(self)

    def _sleep_until(self, moment: float) -> Steps[None]:
        runtime, wakeup = self._session.runtime, Wakeup()
        self._session.require_open()
        alarm = runtime.call_at(moment, wakeup.set)  # closing the client rings it early
        try:
            yield wakeup.until(moment)
        finally:
            runtime.cancel(alarm)

    def _timed_out(self, timeout: float, reply: Full) -> LockTimeout:
        rule = self._rule
        return LockTimeout(
            f"rate limit {rule.name!r} of {rule.limit:,} in {rule.per:g} s is used up; gave up after "
            f"{timeout:g} s. It should have room in {reply.turn_in:.3f} s",
            name=rule.name,
            retry_after=reply.turn_in,
        )

    def undo(self) -> Steps[None]:
        """Waits only briefly, and then goes on in the background."""
        session = self._session
        if self._may_be_stored and self._transport.site.has_connected and not session.runtime.stopped:
            done = Wakeup()
            session.runtime.spawn(session.cleanup.counted(self._leave(done)))
            self._may_be_stored = False
            yield done.until(now() + GRACE)

    def _leave(self, done: Wakeup) -> Steps[None]:
        rule = self._rule
        yield from self._transport.drain([rule.slot])
        until = now() + min(rule.per, self._session.config.caution.usual_ttl)
        yield from self._transport.request(rule.leave(self._token), until)
        done.set()
