"""Help for testing code that takes locks. The pytest fixtures are in `plugin`, which pytest loads itself."""

from .faults import held_by_other, make_lost
from .server import Server

__all__ = ["Server", "held_by_other", "make_lost"]
