"""The Lua scripts, each joined to the preludes that it needs."""

import hashlib
import re
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel carries lua/ inside the package; a checkout keeps it beside.
_FOLDER = (_PACKAGE if (_PACKAGE / "lua").is_dir() else _PACKAGE.parent) / "lua" / "v1"


class Script:
    def __init__(self, name: str, files: str) -> None:
        self.name = name
        self.source = b"".join((_FOLDER / f"{file}.lua").read_bytes() for file in files.split())
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def head(self, keys: int, arguments: int) -> bytes:
        """A packed EVALSHA, up to its first key."""
        count = b"%d" % keys
        return b"*%d\r\n$7\r\nEVALSHA\r\n$40\r\n%b\r\n$%d\r\n%b\r\n" % (
            3 + keys + arguments,
            self.sha,
            len(count),
            count,
        )

    def with_source(self, payload: bytes) -> bytes:
        """The same packed commands with the first as EVAL, which loads the script for the rest."""
        by_hash = b"$7\r\nEVALSHA\r\n$40\r\n" + self.sha
        return payload.replace(by_hash, b"$4\r\nEVAL\r\n$%d\r\n%b" % (len(self.source), self.source), 1)

    def command_behind(self, error: str) -> str | None:
        """The command on the line that an error names. Before 7.2, Redis names only the line."""
        line = re.search(r"user_script: ?(\d+)", error)
        text = b"".join(self.source.splitlines()[int(line[1]) - 1 : int(line[1])]) if line else b""
        command = re.search(rb"redis\.call\('(\w+)'", text)
        return command[1].decode() if command else None


ACQUIRE = Script("acquire", "prelude acquire_free holders queue acquire")
RELEASE = Script("release", "prelude release_alone holders queue release")
EXTEND = Script("extend", "prelude holders extend")
TRANSFER = Script("transfer", "prelude holders queue transfer")
CALL = Script("call", "prelude holders call")
FORCE_RELEASE = Script("force_release", "prelude holders queue force_release")
INSPECT = Script("inspect", "prelude holders inspect")
