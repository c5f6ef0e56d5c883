"""The Lua scripts, each joined to the preludes that it needs."""

from pathlib import Path

from ..transport import Script

_CHECKOUT = Path(__file__).parents[2]


def _read(file: str) -> bytes:
    if (_CHECKOUT / "hatch_build.py").is_file() and (
        path := _CHECKOUT / "lua" / "v1" / f"{file}.lua"
    ).is_file():
        return path.read_bytes()
    # The build puts the files into a module, which any bundler finds without being told.
    from ._lua import FILES

    return FILES[file]


def load(name: str, files: str) -> Script:
    return Script(name, b"".join(map(_read, files.split())))


ACQUIRE = load("acquire", "prelude acquire_free holders queue acquire")
RELEASE = load("release", "prelude release_alone holders queue release")
EXTEND = load("extend", "prelude holders extend")
TRANSFER = load("transfer", "prelude holders queue transfer")
CALL = load("call", "prelude holders call")
FORCE_RELEASE = load("force_release", "prelude holders queue force_release")
INSPECT = load("inspect", "prelude holders inspect")
RESTORE = load("restore", "prelude holders queue restore")
ATTEND = load("attend", "prelude holders presence attend")
TAKE_OVER = load("take_over", "prelude holders queue presence take_over")
BLOCKED = load("blocked", "prelude blocked")
BLOCKERS = load("blockers", "prelude holders queue blockers")
SERVER = load("server", "server")
HISTORY_ADD = load("history_add", "history_add")
HISTORY_READ = load("history_read", "history_read")
