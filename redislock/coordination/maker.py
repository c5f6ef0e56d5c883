"""What a latch, a rate limit or a queue needs of the client that made it, whose layer may be above."""

from typing import Protocol, TypeVar

from ..locks.session import Session

D_co = TypeVar("D_co", covariant=True)


class Maker(Protocol[D_co]):
    def _engine(self) -> tuple[Session, D_co]: ...
