"""The usual `Servers`: one deployment, whose primaries' word is final."""

from collections.abc import Sequence
from functools import partial

from ..runtime import Steps
from ..transport import Transport
from . import admin, protocol
from .keys import LockKeys
from .line import wait_in_line
from .protocol import Busy, Incompatible
from .records import Reading
from .renewal import renew_on
from .session import Session
from .state import LeaseState


class Deployment:
    def __init__(self, session: Session, transports: list[Transport]) -> None:
        self._session, self.transports, self._transport = session, transports, transports[0]
        self.renew = partial(renew_on, self._transport)
        self.release = self.force = self._transport.request_many
        self.release_one = self._transport.request
        self.primaries, self.unavailable = self._transport.primaries, self._transport.unavailable

    def only(self, feature: str) -> Transport:
        return self._transport

    def take(self, lease: LeaseState, keys: LockKeys, deadline: float) -> Steps[Busy | Incompatible | None]:
        claim = self._session.new_claim(keys, lease.options, lease.add, lease.where)
        return wait_in_line(self._session, self._transport, claim, deadline, protocol.acquire, True)

    def read(self, locks: Sequence[LockKeys]) -> Steps[list[Reading | None]]:
        yield from self._session.cleanup.await_confirmations()
        return (yield from admin.read(self._transport, locks))
