"""When nothing was found: says where the command looked, and what was probably meant. All on stderr."""

import contextlib
import re
import shlex
from collections.abc import Collection

from ..api.client import Client
from ..errors import LockError
from ..locks.globs import matcher
from . import nearby
from .text import complain

MOST_PREFIXES = 3
_SPECIAL = re.compile(r"[\\*?\[\]]")


def say_where(client: Client) -> None:
    targets, prefix = client._config.targets, _prefix(client)
    if len({target.database for target in targets}) == 1:
        servers = f"{', '.join(map(str, targets))}, database {targets[0].database}"
    else:
        servers = ", ".join(f"{target} database {target.database}" for target in targets)
    complain(f"searched {servers}, prefix {prefix!r}")


def explain(client: Client, text: str, is_pattern: bool) -> None:
    """`text` is the name or pattern that no held lock has."""
    say_where(client)
    core, found = _core(client, text), nearby.Nearby()
    # These need no scan, so they are found in a keyspace of any size.
    for name in {text, core, core.lower()} - (set() if is_pattern else {text}):
        with contextlib.suppress(LockError, ValueError):
            info = client.inspect(name)
            if info and (_prefix(client) or any(holder.pid for holder in info.holders)):
                found.names.add(name)
    pattern = core if is_pattern or re.search(r"[*?]|\[.+\]", core) else _escaped(core)
    if not found.names:
        with contextlib.suppress(LockError):
            client._run(nearby.search, pattern, found)
    if not _prefix(client):
        found.names |= found.elsewhere

    if miss := _near_miss(text, core, is_pattern, found.names):
        reason, meant, is_one = miss
        _suggest(reason, "inspect" if is_one else "list", meant)
    elif found.elsewhere:
        _suggest_prefixes(core, is_pattern, found)
    elif found.databases and client._config.targets[0].database not in found.databases:
        complain(f"that database is empty; there are keys in database {', '.join(map(str, found.databases))}")
    elif not found.is_whole and text != "*":
        complain("only some of the keys were searched for a similar name")


def suggest_for_history(client: Client, pattern: str, names: Collection[str]) -> None:
    if miss := _near_miss(pattern, _core(client, pattern), True, names):
        reason, meant, is_one = miss
        _suggest(reason, "history", _escaped(meant) if is_one else meant)


def _prefix(client: Client) -> str:
    return client._keyspace.prefix.decode()


def _core(client: Client, text: str) -> str:
    return text.strip().removeprefix(_prefix(client)) or "*"


def _escaped(name: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", name)


def _near_miss(
    text: str, core: str, is_pattern: bool, names: Collection[str]
) -> tuple[str, str, bool] | None:
    """Why nothing was found, what to ask for, and whether that is one name."""

    def matching(pattern: str) -> bool:
        return any(map(matcher(pattern), names))

    trimmed = "there is a space around the name" if core == text.strip() else "names leave out the prefix"
    if is_pattern and text in names and not matching(text):
        return "some characters of that name are special in a pattern", text, True
    if core != text and core in names:
        return trimmed, core, True
    if _SPECIAL.search(core) and matching(core) and (core != text or not is_pattern):
        return trimmed if is_pattern else "that is a pattern, and was taken as one name", core, False
    pattern = core if is_pattern else _escaped(core)
    folded = matcher(pattern.lower())
    if name := min((each for each in names if folded(each.lower()) and each != text), default=None):
        return "names are case-sensitive", name, True
    if matching(wider := pattern.rstrip("*") + "*"):
        return "that is only the start of a name", wider, False
    if matching(wider := "*" + wider.lstrip("*")):
        return "that is only a part of a name", wider, False
    folded = matcher(f"*{core.lower()}*")
    name = min((each for each in names if folded(each.lower()) and each != text), default=None)
    return ("there is a similar name", name, True) if name else None


def _suggest_prefixes(core: str, is_pattern: bool, found: nearby.Nearby) -> None:
    """A key does not show where its prefix ends. A client's channel does; without one this is a guess."""
    by_prefix: dict[str, list[str]] = {}
    for key in sorted(found.elsewhere):
        stem = _SPECIAL.split(core)[0].lower()
        at = key.lower().find(stem) if stem else 0
        guess = key[: at if at > 0 else key.find(":") + 1]
        prefix = max((each for each in found.prefixes if key.startswith(each)), key=len, default=guess)
        by_prefix.setdefault(prefix, []).append(key.removeprefix(prefix))
    for prefix, names in list(by_prefix.items())[:MOST_PREFIXES]:
        reason = f"there are locks {'under' if prefix in found.prefixes else 'that start with'} {prefix!r}"
        if core in names or (len(names) == 1 and not is_pattern):
            _suggest(reason, "inspect", core if core in names else names[0], prefix)
        else:
            _suggest(reason, "list", core if any(map(matcher(core), names)) else "*", prefix)


def _suggest(reason: str, command: str, argument: str, prefix: str | None = None) -> None:
    words = [command, *(() if prefix is None else ("--prefix", prefix))]
    words += (
        [] if argument == "*" and command != "inspect" else ["--"] * argument.startswith("-") + [argument]
    )
    complain(reason)
    complain(f"did you mean: {shlex.join(words)}")
