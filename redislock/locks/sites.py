"""Where a caller is: its file, line and function, and its thread or task. That is stored in its token."""

import os
import sys
import threading
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple

from .records import ENDLESS, TIMED

MOST_SITES, LONGEST_SITE, LONGEST_ACTOR = 10_000, 200, 60
OWN_SITE = "_redislock_site"  # a local variable, by which a decorator's wrapper speaks for its function
_HELPERS = ("redislock", "contextlib")  # whose caller is the one that matters
_LOOPS = ("asyncio", "anyio", "trio", "threading", "concurrent", "gevent", "eventlet")  # which have no caller
# A token has no spaces.
_STORED = bytes(ord(",") if n == 32 else ord("_") if n < 32 or n in (44, 127) else n for n in range(256))


class Site(NamedTuple):
    stored: bytes
    group: str  # the decorator's template, or else the place. There are few of these, unlike names.
    code: CodeType | None = None  # kept, so that no other gets its id


UNKNOWN = Site(b"", "unknown")
_sites: dict[tuple[int, int], Site] = {}  # by code and instruction; a helper's has no group


def of_frame(frame: FrameType | None) -> Site:
    """The nearest that is not the library's own."""
    while frame:
        try:
            site = _sites[id(frame.f_code), frame.f_lasti]
        except KeyError:
            site = _learn(frame)
        if site.group:
            return site
        frame = frame.f_back
    return UNKNOWN


def _learn(frame: FrameType) -> Site:
    module, code = str(frame.f_globals.get("__name__")), frame.f_code
    package = module.partition(".")[0]
    if OWN_SITE in code.co_varnames:
        site: Site = frame.f_locals[OWN_SITE]._replace(code=code)
    elif package in _HELPERS and not module.startswith("redislock.cli."):
        site = Site(b"", "", code)
    elif package in _LOOPS:
        site = UNKNOWN._replace(code=code)
    else:
        site = of_code(code, frame.f_lineno)
    if len(_sites) >= MOST_SITES:
        _sites.clear()
    _sites[id(code), frame.f_lasti] = site
    return site


def of_code(code: CodeType, line: int, template: str = "") -> Site:
    """The file is named as it is imported, which is the same on every host."""
    file, roots = code.co_filename, [os.path.join(each, "") for each in sys.path if isinstance(each, str)]
    file = file.removeprefix(max((root for root in roots if file.startswith(root)), key=len, default=""))
    place = f"{file}:{line} in {code.co_name}"
    stored = place.encode(errors="backslashreplace")[-LONGEST_SITE:].translate(_STORED)
    return Site(stored + b",", template or place, code)


def where(site: Site, task: object, is_endless: bool = False) -> bytes:
    """The end of a token."""
    try:
        name = task.get_name() if task else threading.current_thread().name  # type: ignore[attr-defined]
    except AttributeError:
        name = task.name  # type: ignore[attr-defined]  # trio's
    return _ending(site.stored, name, is_endless)


@lru_cache(1024)
def _ending(site: bytes, name: str, is_endless: bool) -> bytes:
    actor = name.encode("utf-8", "replace")[:LONGEST_ACTOR].translate(_STORED)
    return b"%b%bon,%b" % (ENDLESS if is_endless else TIMED, site, actor)
