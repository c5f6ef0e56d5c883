"""`redislock history`: the events as text that fits the terminal, or as JSON."""

import shutil
from collections.abc import Iterator

import click
from rich.cells import cell_len, chop_cells

from ..api.client import Client
from ..info import Event, Party
from . import misses, views
from .text import complain, counted, printable, timestamp

# By kind: the titles of its actor and its holder.
_ROLES = {"force-release": ("by", "from"), "takeover": ("by", "from"), "loss": ("holder", "")}
_WAITING = ("waiter", "holder")
_INDENT = 10


def history(client: Client, pattern: str, since: float | None, as_json: bool) -> None:
    events = client.history(pattern, since=since)
    width = max(shutil.get_terminal_size(fallback=(80, 0)).columns, 40)
    for index, event in enumerate(events):
        click.echo(views.to_json(event) if as_json else "\n" * bool(index) + "\n".join(_lines(event, width)))
    if not events:
        complain("no event is on record" if pattern == "*" and since is None else "no event matches")
        misses.say_where(client)
        if since is not None and (older := client.history(pattern)):
            complain(f"to see {counted(len(older), 'older event')}, leave out --since")
        elif pattern != "*":
            misses.suggest_for_history(client, pattern, [event.name for event in client.history()])


def _lines(event: Event, width: int) -> Iterator[str]:
    heading, name = f"{timestamp(event.time)}  {event.kind:<13}  ", printable(event.name)
    if cell_len(heading + name) <= width:
        yield heading + name
    else:
        yield heading.rstrip()
        yield from _fact("name", name, width)
    for title, party in zip(_ROLES.get(event.kind, _WAITING), (event.actor, event.holder), strict=True):
        if party:
            yield from _fact(title, _who(party), width)
            yield from _fact("", f"at {party.where}" if party.where else "", width)
    title = {"loss": "cause", "deadlock": "cycle"}.get(event.kind, "note")
    for index, line in enumerate((event.detail or "").split("\n")):
        yield from _fact("" if index else title, line.strip(), width)
    if event.more:
        yield from _fact("and", f"{event.more:,} more in this process within a second, not recorded", width)


def _who(party: Party) -> str:
    user, label = f"{party.user} on " if party.user else "", f" ({party.label})" if party.label else ""
    return f"{user}{party.host}:{party.pid}{label}"


def _fact(title: str, text: str, width: int) -> Iterator[str]:
    """Nothing is cut off. A line breaks at a space if it can."""
    lines: list[str] = []
    for word in printable(text).split(" ") if text else ():
        if lines and cell_len(f"{lines[-1]} {word}") <= width - _INDENT:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width - _INDENT)
    for index, line in enumerate(lines):
        yield f"  {'' if index else title}".ljust(_INDENT) + line
