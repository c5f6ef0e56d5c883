"""Locks as text and as JSON."""

import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from rich.cells import cell_len

from ..api.client import Client
from ..info import Cycle, Holder, LockInfo, Waiter
from ..locks.records import short_token
from .text import counted, printable, shortened, span

HEADINGS = ("NAME", "HOLDER", "AGE", "LEFT", "QUEUE", "LABEL, WHERE")
BATCH = 1000
BATCH_SECONDS = 0.25
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # controls that JSON need not escape


def look_up(client: Client, name: str) -> LockInfo:
    return client.inspect(name) or LockInfo(name, (), ())


def to_json(value: object) -> str:
    text = msgspec.json.encode(value).decode().replace(',"cycle":null', "")  # in a string, quotes are escaped
    return _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_lines(infos: Iterable[LockInfo]) -> Iterator[str]:
    return ("\n".join(map(to_json, batch)) for batch in _batches(infos))


def who(party: Holder | Waiter) -> str:
    if party.host is None:
        return "(a newer redislock)" if party.mode == "newer" else "(another library)"
    kind = "min-hold" if party.token.startswith("rest:") else party.mode
    return printable(f"{party.host}:{party.pid}" + ("" if kind == "exclusive" else f" ({kind})"))


def row(info: LockInfo, holder: Holder | None) -> tuple[str, ...]:
    """The cells under HEADINGS. A lock has no holder for a moment after one has expired."""
    name, queue = printable(info.name), str(len(info.waiters))
    if holder is None:
        return name, "-", "-", "-", queue, ""
    left = "never" if holder.remaining is None else span(holder.remaining)
    return name, who(holder), span(holder.held_for), left, queue, _remarks(info, holder)


def _remarks(info: LockInfo, holder: Holder) -> str:
    """The most urgent first, because a narrow screen loses the end."""
    mark = None if not info.cycle else "DEADLOCK" if info.cycle.is_certain else "CYCLE"
    place = holder.where and holder.where.partition(" in ")[0].rpartition("/")[2]
    return printable("  ".join(filter(None, (mark, holder.label, place))))


def table(infos: Iterable[LockInfo], in_order: bool = False) -> Iterator[str]:
    """A row for each holder, some lines at a time as the locks arrive.

    Unless they come `in_order` each batch is sorted, so a short listing is tidy and a long one streams.
    """
    rows: list[Sequence[str]] = [HEADINGS]
    name_width = holder_width = 0
    # A cell is never cut, but one long name must not push every other row off the screen.
    widest = shutil.get_terminal_size(fallback=(160, 0)).columns * 3 // 10
    for batch in _batches(infos):
        if not in_order:
            batch.sort(key=lambda info: info.name)
        rows += [row(info, holder) for info in batch for holder in info.holders or (None,)]
        name_width = max(name_width, min(widest, max(cell_len(each[0]) for each in rows)))
        holder_width = max(holder_width, min(widest, max(cell_len(each[1]) for each in rows)))
        yield "\n".join(
            f"{_pad(name, name_width)}  {_pad(holder, holder_width)}  "
            f"{age:>6}  {left:>6}  {queue:>5}  {label}".rstrip()
            for name, holder, age, left, queue, label in rows
        )
        rows = []


def _pad(cell: str, width: int) -> str:
    return cell + " " * (width - cell_len(cell))


def _batches(infos: Iterable[LockInfo]) -> Iterator[list[LockInfo]]:
    source = iter(infos)
    for first in source:
        batch, due = [first], time.monotonic() + BATCH_SECONDS
        for info in source:
            batch.append(info)
            if len(batch) == BATCH or time.monotonic() > due:
                break
        yield batch


def details(info: LockInfo) -> str:
    state = "held" if info.holders else "free"
    if len(info.holders) > 1:
        state += f" by {len(info.holders):,}"
    lines = [f"{printable(info.name)} is {state}"]
    for holder in info.holders:
        _, identity, age, left, _, _ = row(info, holder)
        token = short_token(holder.token) if holder.host else holder.token
        facts = {
            "holder": identity,
            "label": printable(holder.label or ""),
            "where": printable(holder.where or ""),
            "age": holder.held_for is not None and age,
            "left": "it never expires" if holder.remaining is None else left,
            "fence": holder.fence,
            "token": printable(shortened(token)),
        }
        lines += ["", *(f"  {title:<7} {fact}" for title, fact in facts.items() if fact)]
    if info.waiters:
        lines += ["", f"{counted(len(info.waiters), 'waiter')}, in order:"]
    for place, waiter in enumerate(info.waiters, 1):
        label = printable(waiter.label or "")
        lines.append(f"{place:>3}. {who(waiter)}  for {span(waiter.waiting_for)}  {label}".rstrip())
        lines += [f"     {printable(waiter.where)}"] if waiter.where else []
    return "\n".join(lines + (_drawing(info.cycle) if info.cycle else []))


def _drawing(cycle: Cycle) -> list[str]:
    body = []
    for held, wait in zip(cycle.waits, cycle.waits[1:] + cycle.waits[:1], strict=True):
        body += [
            printable(held.name),
            f"  held by {who(held.holder)} at {printable(held.holder.where or '?')}",
            f"  which waits at {printable(wait.waiter.where or '?')}, for",
        ]
    title = (
        "Deadlock. One member is about to get the error, and the rest will go on:"
        if cycle.is_certain
        else "A cycle of waits. Only a timeout, an expiry or a release will end it:"
    )
    first, *rest = body
    return ["", title, "", f"  +-> {first}", *(f"  |   {line}" for line in rest), f"  +-- {first}"]
