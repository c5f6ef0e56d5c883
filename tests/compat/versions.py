"""Where the released version ("old") and the work tree ("new") are."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASED = ROOT / ".tools" / "released"
PYTHONS = {"old": RELEASED / "venv" / "bin" / "python", "new": Path(sys.executable)}
HOMES = {"old": RELEASED / "venv", "new": ROOT / "redislock"}


def version_of(file):
    """Which version a `redislock.__file__` belongs to, or the path if neither."""
    path = Path(file).resolve()
    return next((version for version, home in HOMES.items() if path.is_relative_to(home.resolve())), path)
