"""Text that is safe on a terminal. Anyone who can write to Redis chooses names, labels, hosts and values."""

import os
import time

import click

LONGEST_VALUE = 200


def printable(text: str) -> str:
    """Spells out line breaks, escape sequences and invisible characters."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def complain(message: object) -> None:
    click.echo(f"redislock: {printable(str(message))}", err=True)


def discard_output() -> None:
    """Once stdout has failed, Python would try it again at exit and print a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours < 24 else f"{hours // 24}d{hours % 24:02}h"


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(min(seconds, 2**35)))


def shortened(text: str) -> str:
    return text[:LONGEST_VALUE] + "..." * (len(text) > LONGEST_VALUE)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
