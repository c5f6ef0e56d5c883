"""Runs a command, and turns whatever ends it into one line and an exit status."""

import io
import re
import signal
import sys
from typing import NoReturn

import click

from ..errors import LockError, LockLost, LockUnavailable
from . import exits
from .commands import redislock
from .text import complain, discard_output

_STATUSES: dict[type[Exception], int] = {
    LockUnavailable: exits.UNAVAILABLE,
    LockLost: exits.LOST,
    LockError: exits.INCOMPATIBLE,
    ValueError: exits.USAGE,  # how the library refuses a name, a URL or a duration
    OSError: exits.SYSTEM_ERROR,
}
_MAY_HOLD_PASSWORD = re.compile(r"://|:.*@|password=", re.DOTALL)


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _unwind)
    sys.exit(_status())


def _unwind(number: int, _frame: object) -> NoReturn:
    """So that a queue is left, a demo's server stopped and a screen restored."""
    sys.exit(exits.of_signal(number))


def _status() -> int:
    try:
        return redislock.main(prog_name="redislock", standalone_mode=False) or exits.OK
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return exits.USAGE
    except click.ClickException as error:
        complain(_without_passwords(error.format_message()))
        return error.exit_code
    except click.Abort:
        return exits.of_signal(signal.SIGINT)
    except tuple(_STATUSES) as error:
        complain(error)
        discard_output()
        return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


def _without_passwords(message: str) -> str:
    """click quotes an argument that it cannot place, which may be a URL."""
    for argument in sorted(sys.argv[1:], key=len, reverse=True):
        parts = (argument, *argument.split("=", 1)) if argument.startswith("-") else (argument,)
        for part in filter(_MAY_HOLD_PASSWORD.search, parts):
            message = message.replace(part, "<hidden>").replace(repr(part)[1:-1], "<hidden>")
    return message
