"""`redislock watch`: the locks again and again, most contended first."""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterable, Iterator

import click
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from ..api.client import Client
from ..errors import LockUnavailable
from ..info import LockInfo
from . import library_log, views
from .text import counted, printable

NUMBERS_WIDTH = 27  # of the age, time left and queue, with the gaps between all columns


class Reading:
    """The locks at one moment, or why they are unknown."""

    def __init__(self, client: Client, pattern: str) -> None:
        self.locks: list[LockInfo] = []
        self.error: LockUnavailable | None = None
        try:
            self.locks = sorted(client.list(pattern), key=_most_contended_first)
        except LockUnavailable as error:
            self.error = error
        self.time = time.time()

    def summary(self) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(self.time))
        if self.error:
            return f"{clock}  unknown: {printable(str(self.error))}"
        waiting = sum(len(info.waiters) for info in self.locks)
        in_cycles = sum(info.cycle is not None for info in self.locks)
        stuck = f", {in_cycles:,} in a cycle of waits" if in_cycles else ""
        return f"{clock}  {counted(len(self.locks), 'lock')}, {waiting:,} waiting{stuck}"

    def as_text(self) -> str:
        return "\n".join([self.summary(), *views.table(self.locks, in_order=True), ""])

    def as_json(self) -> str:
        state = {"locks": None, "error": str(self.error)} if self.error else {"locks": self.locks}
        return views.to_json({"time": self.time, **state})

    def __rich_console__(self, _console: Console, screen: ConsoleOptions) -> RenderResult:
        shown = self.locks[: max(screen.size.height - 3, 1)]
        yield Text(self.summary(), "bold red" if self.error else "bold")
        if shown:
            yield _table(shown, screen.max_width)
        more = len(self.locks) - len(shown)
        yield Text((f"{more:,} more. " if more else "") + "Ctrl-C quits.", "dim", end="")


def _most_contended_first(info: LockInfo) -> tuple[bool, int, int, str]:
    """But cycles before all. Then the oldest, by its fence, which unlike its age is always the same."""
    return (
        not info.cycle,
        -len(info.waiters),
        min((each.fence or 0 for each in info.holders), default=0),
        info.name,
    )


def _table(locks: list[LockInfo], width: int) -> Table:
    rows = [list(views.row(info, next(iter(info.holders), None))) for info in locks]
    for info, cells in zip(locks, rows, strict=True):
        if len(info.holders) > 1:
            cells[1] = f"{counted(len(info.holders), 'holder')} ({info.holders[0].mode})"
    # The numbers always fit. The name and the holder take what they need of the rest, then the label.
    room = max(width - NUMBERS_WIDTH, 20)
    name, holder, age, left, queue, label = views.HEADINGS
    table = Table(
        Column(name, max_width=room // 2, no_wrap=True),
        Column(holder, max_width=room * 2 // 5, no_wrap=True),
        *(Column(heading, justify="right", width=6, no_wrap=True) for heading in (age, left)),
        Column(queue, justify="right", width=5, no_wrap=True),
        Column(label, ratio=1, no_wrap=True),
        box=None,
        pad_edge=False,
        expand=True,
    )
    for info, cells in zip(locks, rows, strict=True):
        colour = "red" if info.cycle else "yellow" if info.waiters else None
        table.add_row(*map(Text, cells), style=colour)  # Text reads no markup
    return table


def watch(client: Client, pattern: str, interval: float, count: int | None, as_json: bool) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        first = Reading(client, pattern)
        if first.error:  # more likely a wrong address than an outage to sit through
            raise first.error
        readings = itertools.islice(_readings(first, client, pattern, interval), count)
        last = _draw(readings) if sys.stdout.isatty() and not as_json else _print(readings, as_json)
        if last.error:
            raise last.error


def _readings(first: Reading, client: Client, pattern: str, interval: float) -> Iterator[Reading]:
    yield first
    while True:
        time.sleep(interval)
        yield Reading(client, pattern)


def _print(readings: Iterable[Reading], as_json: bool) -> Reading:
    for reading in readings:
        click.echo(reading.as_json() if as_json else reading.as_text())
    return reading


def _draw(readings: Iterable[Reading]) -> Reading:
    library_log.withhold()
    with Live(auto_refresh=False) as live:
        for reading in readings:
            live.update(reading, refresh=True)
    return reading
