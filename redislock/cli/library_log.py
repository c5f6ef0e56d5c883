"""Shows the library's warnings as the command's own one-line messages."""

import logging

from .text import complain


class _Lines(logging.Handler):
    kept: list[str] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.kept is None:
            complain(record.getMessage())
        else:
            self.kept.append(record.getMessage())


_lines = _Lines()


def show() -> None:
    logging.getLogger("redislock").addHandler(_lines)


def withhold() -> list[str]:
    """Collects the warnings from now on, for when writing could block a renewal or spoil the screen."""
    _lines.kept = []
    return _lines.kept
