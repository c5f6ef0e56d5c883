"""`redislock jobs`: a queue's counts and dead jobs, and retrying or dropping those."""

import sys
from collections.abc import Iterator

import click

from ..api.client import Client
from ..jobs import DeadJob, Queue
from . import exits, misses, views
from .text import complain, counted, printable, shortened, timestamp


def show(client: Client, name: str, limit: int, as_json: bool) -> int:
    queue = Queue[object](client, name)
    counts, dead = queue.counts(), queue.dead(limit)
    if as_json:
        jobs = [job._asdict() for job in dead]
        click.echo(views.to_json({"name": name, **counts._asdict(), "dead_jobs": jobs}))
    else:
        click.echo(
            f"{printable(name)}: {counts.waiting:,} waiting ({counts.due:,} due), "
            f"{counts.running:,} running, {counts.dead:,} dead"
        )
        for job in dead:
            click.echo("\n".join(_lines(job)))
        if counts.dead > len(dead):
            click.echo(f"\nand {counts.dead - len(dead):,} more; to see them, raise --limit")
    if not any(counts):
        complain("this queue has no job")
        misses.say_where(client)
    return exits.OK


def _lines(job: DeadJob) -> Iterator[str]:
    yield f"\n{job.id}  died {timestamp(job.time)}, after {counted(job.attempts, 'attempt')}"
    for title, text in (("key", job.key), ("error", job.error), ("value", job.data)):
        if text:
            yield f"  {title:<7}{printable(shortened(text))}"


def change(client: Client, name: str, which: tuple[str, ...], drops: bool, yes: bool, as_json: bool) -> int:
    if not all(each == "all" or (each.isascii() and each.isdigit() and len(each) <= 16) for each in which):
        raise click.UsageError("--retry and --drop take the id of a dead job, or 'all'")
    queue = Queue[object](client, name)
    ids = _all_dead(queue) if "all" in which else list(dict.fromkeys(map(int, which)))
    if drops and "all" in which and ids and not yes:
        if not (sys.stdin and sys.stdin.isatty()):
            raise click.UsageError("--drop all needs --yes without a terminal")
        if not click.confirm(f"Delete {counted(len(ids), 'dead job')} for good?", err=True):
            return exits.NEGATIVE
    changed, verb = sum(map(queue.drop if drops else queue.retry, ids)), "dropped" if drops else "retried"
    click.echo(
        views.to_json({"name": name, verb: changed}) if as_json else f"{verb} {counted(changed, 'job')}"
    )
    if changed < len(ids):
        cause = "no such dead job" + ("" if drops else ", or a newer one waits under its key")
        complain(f"{len(ids) - changed:,} not {verb}: {cause}")
    return exits.OK if changed == len(ids) else exits.NEGATIVE


def _all_dead(queue: Queue[object]) -> list[int]:
    """All are read first, or a retried job that dies again would be retried for ever."""
    ids: list[int] = []
    while page := queue.dead(after=ids[-1] if ids else 0):
        ids += [job.id for job in page]
    return ids
