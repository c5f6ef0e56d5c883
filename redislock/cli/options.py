"""Options that several commands share, and what they parse into."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..api.client import Client

Command = Callable[..., int | None]
_UNITS = {
    0.001: "ms msec msecs millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS_IN = {unit: seconds for seconds, units in _UNITS.items() for unit in units.split()}
_NUMBER = r"(\d{1,9}(?:\.\d*)?|\.\d+)"
_AMOUNT = rf"{_NUMBER} *([a-z]+),? *"


def duration(text: str) -> float:
    """Units go from large to small. Only a lone number may lack one: "1h30" could mean two things."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed)
    amounts = re.findall(_AMOUNT, typed) if re.fullmatch(f"(?:{_AMOUNT})+", typed) else []
    sizes = [_SECONDS_IN.get(unit, 0) for _, unit in amounts]
    if not sizes or 0 in sizes or sizes != sorted(set(sizes), reverse=True):
        raise click.BadParameter(f"{text!r} is not a duration such as 30, 5min or 1h30m")
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in amounts)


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
    @click.option("--prefix", help="What the locks' keys start with.  [default: $REDISLOCK_PREFIX, lock:]")
    @functools.wraps(command)
    def parsed(
        urls: tuple[str, ...], prefix: str | None, quorum: bool | None = None, **rest: Any
    ) -> int | None:
        from ..locks.keys import chosen_prefix

        prefix = chosen_prefix(... if prefix is None else prefix)
        if quorum and len(urls) < 3:
            raise click.UsageError("--quorum needs a --url for each of three or more nodes")
        if len(urls) > 1 and not quorum:
            hint = "" if quorum is None else "; if they are the nodes of a quorum, add --quorum"
            raise click.UsageError(f"more than one --url{hint}")
        return command(Deployment(urls or (_url_from_environment(),), prefix, bool(quorum)), **rest)

    return parsed


def _url_from_environment() -> str:
    from ..api.default import url_in_environment

    if url := url_in_environment():
        return url
    raise click.UsageError("no server: pass --url redis://HOST:PORT, or set REDISLOCK_URL or REDIS_URL")


quorum_option = click.option("--quorum", is_flag=True, help="Each --url is one node of a quorum.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object on each line.")
duration_option = functools.partial(click.option, type=duration, metavar="DURATION")
