"""The Lua scripts, each joined to the preludes that it needs."""

from pathlib import Path

from ..transport import Script

_PACKAGE = Path(__file__).parent.parent
# A wheel carries lua/ inside the package; a checkout keeps it beside.
_FOLDER = (_PACKAGE if (_PACKAGE / "lua").is_dir() else _PACKAGE.parent) / "lua" / "v1"


def load(name: str, files: str) -> Script:
    return Script(name, b"".join((_FOLDER / f"{file}.lua").read_bytes() for file in files.split()))


ACQUIRE = load("acquire", "prelude acquire_free holders queue acquire")
RELEASE = load("release", "prelude release_alone holders queue release")
EXTEND = load("extend", "prelude holders extend")
TRANSFER = load("transfer", "prelude holders queue transfer")
CALL = load("call", "prelude holders call")
FORCE_RELEASE = load("force_release", "prelude holders queue force_release")
INSPECT = load("inspect", "prelude holders inspect")
