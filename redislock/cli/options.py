"""Options that several commands share, and what they parse into."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..api.client import Client

Command = Callable[..., int | None]
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)(ms|s|m|h)?", text)
    if not match:
        raise click.BadParameter(f"{text!r} is not a duration such as 30, 1.5s, 500ms, 5m or 2h")
    return float(match[1]) * _SECONDS_IN[match[2] or "s"]


@dataclass(frozen=True, repr=False)
class Deployment:
    """Where the locks are."""

    urls: tuple[str, ...]
    prefix: str
    quorum: bool

    def client(self, restart_grace: float | None = None, allow_eviction: bool = False) -> Client:
        import redislock

        from . import library_log

        library_log.show()
        settings: dict[str, Any] = {"prefix": self.prefix, "allow_eviction": allow_eviction}
        if restart_grace is not None:
            settings["restart_grace"] = restart_grace
        if self.quorum:
            return redislock.QuorumClient(self.urls, acknowledge_risks=True, **settings)
        return redislock.Client(self.urls[0], **settings)


def with_deployment(command: Command) -> Command:
    """Adds --url and --prefix, which with any --quorum become the command's first argument."""

    @click.option("--url", "urls", multiple=True, metavar="URL", help="[default: $REDISLOCK_URL, $REDIS_URL]")
    @click.option("--prefix", default="lock:", show_default=True, help="What the locks' keys start with.")
    @functools.wraps(command)
    def parsed(urls: tuple[str, ...], prefix: str, quorum: bool | None = None, **rest: Any) -> int | None:
        if quorum and len(urls) < 3:
            raise click.UsageError("--quorum needs a --url for each of three or more nodes")
        if len(urls) > 1 and not quorum:
            hint = "" if quorum is None else "; if they are the nodes of a quorum, add --quorum"
            raise click.UsageError(f"more than one --url{hint}")
        return command(Deployment(urls or (_url_from_environment(),), prefix, bool(quorum)), **rest)

    return parsed


def _url_from_environment() -> str:
    if url := os.getenv("REDISLOCK_URL", "").strip() or os.getenv("REDIS_URL", "").strip():
        return url
    raise click.UsageError("no server: pass --url redis://HOST:PORT, or set REDISLOCK_URL or REDIS_URL")


quorum_option = click.option("--quorum", is_flag=True, help="Each --url is one node of a quorum.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object on each line.")
duration_option = functools.partial(click.option, type=duration, metavar="DURATION")
