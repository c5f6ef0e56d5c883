"""Help for testing code that takes locks. The pytest fixtures are in `plugin`, which pytest loads itself."""

from .faults import make_lost
from .server import Server

__all__ = ["Server", "make_lost"]
