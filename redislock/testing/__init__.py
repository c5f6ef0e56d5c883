"""Help for testing code that takes locks."""

from .server import Server

__all__ = ["Server"]
