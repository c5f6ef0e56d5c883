"""`redislock force-release`: show the holders, ask, and free exactly those."""

import dataclasses
import os

import click

from ..api.client import Client
from ..info import LockInfo
from ..locks.records import is_chosen
from . import exits, misses, views
from .options import Deployment
from .text import complain, counted

RECORD_WITHIN = 5.0


def force_release(
    deployment: Deployment,
    name: str | None,
    pattern: str | None,
    token: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    if (name is None) == (pattern is None):
        raise click.UsageError("give either a lock's NAME or --pattern")
    if token == "":
        raise click.UsageError("--token is empty")
    asks = not (yes or dry_run)
    if asks and not os.isatty(0):
        raise click.UsageError("there is no terminal to ask on: add --yes, or --dry-run to look first")

    with deployment.client() as client:
        found = list(client.list(pattern or "")) if name is None else [views.look_up(client, name)]
        targets = _targets(found, token)
        if not targets:
            complain(f"nothing to release: {_why_nothing(found, name, token)}")
            if not any(info.holders for info in found):
                misses.explain(client, name or pattern or "", is_pattern=name is None)
            return exits.NEGATIVE

        if asks or not as_json:
            for text in views.table(targets) if name is None else map(views.details, targets):
                click.echo(text, err=asks)
        shown = sum(len(info.holders) for info in targets)
        holders = f"{counted(shown, 'holder')} of {counted(len(targets), 'lock')}"
        if asks and not click.confirm(f"\nRelease {holders}? Their work may still be running", err=True):
            return exits.NEGATIVE
        try:
            released = sum(_release(client, info, dry_run, as_json) for info in targets)
        finally:
            if not client._run(lambda session: session.history.flush(RECORD_WITHIN)):
                complain("this force-release may be missing from the history")

    if dry_run and not as_json:
        click.echo(f"\nWould release {holders}.")
    elif not as_json:
        gone = f" {shown - released:,} had already gone." if released < shown else ""
        click.echo(f"\nReleased {counted(released, 'holder')}.{gone}")
    return exits.OK if released or dry_run else exits.NEGATIVE


def _targets(found: list[LockInfo], token: str | None) -> list[LockInfo]:
    """The locks with only the holders to free."""
    narrowed = (
        dataclasses.replace(info, holders=tuple(each for each in info.holders if is_chosen(each, token)))
        for info in found
    )
    return [info for info in narrowed if info.holders]


def _why_nothing(found: list[LockInfo], name: str | None, token: str | None) -> str:
    if not any(info.holders for info in found):
        return "no held lock matches" if name is None else f"lock {name!r} is free"
    if token is not None:
        return "no holder has that token"
    return "this redislock did not write that key; to delete it, give its exact value as --token"


def _release(client: Client, info: LockInfo, dry_run: bool, as_json: bool) -> int:
    """By token, so that whoever took the lock since it was shown keeps it."""
    tokens = [] if dry_run else [holder.token for holder in info.holders]
    released = [token for token in tokens if client.force_release(info.name, token)]
    if as_json:
        click.echo(views.to_json({**dataclasses.asdict(info), "released": released}))
    return len(released)
