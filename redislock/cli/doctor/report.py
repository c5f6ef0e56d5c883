"""Runs the checks on every primary, and prints them."""

import dataclasses
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator

import click

from ...api.client import Client
from ...errors import LockUnavailable
from .. import exits, library_log, views
from ..options import Deployment
from ..text import counted, printable
from . import checks
from .findings import Finding, Level
from .primary import Primary, primaries_of
from .trial import trial

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.RISK: "red", Level.UNKNOWN: "red"}
_INDENT = " " * 23
Section = tuple[str, list[Finding]]  # a server, and what was found on it


def doctor(deployment: Deployment, ttl: float, as_json: bool) -> int:
    library_log.withhold()  # the findings say the same, with the fixes
    levels: Counter[Level] = Counter()
    # Eviction has a finding of its own, and must not hide what else the trial would find.
    with deployment.client(allow_eviction=True) as client:
        sections = _quorum_nodes(deployment, ttl) if deployment.quorum else _primaries(client, ttl)
        for server, findings in sections:
            levels.update(finding.level for finding in findings)
            click.echo(_as_json(server, findings) if as_json else _as_text(server, findings))
        if deployment.quorum:
            client.inspect("redislock-doctor")  # raises if most nodes are down, or two are one server
    if not as_json:
        unknown = f", {counted(levels[Level.UNKNOWN], 'server')} unknown" if levels[Level.UNKNOWN] else ""
        click.echo(
            f"{counted(levels[Level.RISK], 'risk')}, {counted(levels[Level.WARNING], 'warning')}{unknown}"
        )
    if levels[Level.UNKNOWN] and not deployment.quorum:
        return exits.UNAVAILABLE
    return exits.NEGATIVE if levels[Level.RISK] or levels[Level.UNKNOWN] else exits.OK


def _primaries(client: Client, ttl: float, in_quorum: bool = False) -> Iterator[Section]:
    for primary in primaries_of(client):
        yield str(primary), list(_examine(primary, ttl, in_quorum))


def _quorum_nodes(deployment: Deployment, ttl: float) -> Iterator[Section]:
    for url in deployment.urls:
        with Client(url, prefix=deployment.prefix, replicas=0, allow_eviction=True) as client:
            try:
                yield from _primaries(client, ttl, in_quorum=True)
            except LockUnavailable as error:
                yield str(client._config.targets[0]), [_unreachable(error)]


def _examine(primary: Primary, ttl: float, in_quorum: bool) -> Iterator[Finding]:
    try:
        yield from checks.settings(primary, in_quorum)
        yield checks.latency(primary, ttl)
        yield from trial(primary)
    except LockUnavailable as error:
        yield _unreachable(error)


def _unreachable(error: LockUnavailable) -> Finding:
    return Finding.of_error("connection", Level.UNKNOWN, error, "check the server's log, and the credentials")


def _as_json(server: str, findings: list[Finding]) -> str:
    return "\n".join(views.to_json({"server": server, **dataclasses.asdict(each)}) for each in findings)


def _as_text(server: str, findings: list[Finding]) -> str:
    width = max(shutil.get_terminal_size().columns - len(_INDENT), 30)
    lines = [click.style(printable(server), bold=True)]
    for finding in findings:
        body = textwrap.wrap(printable(finding.detail), width)
        if finding.fix:
            body += textwrap.wrap(f"Fix: {printable(finding.fix)}", width, break_on_hyphens=False)
        level = click.style(f"{finding.level:<8}", _COLOURS[finding.level])
        lines.append(f"  {level} {finding.check:<11} " + f"\n{_INDENT}".join(body))
    return "\n".join([*lines, ""])
