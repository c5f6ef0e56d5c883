"""At each build, writes lua/v1 into a Python module, so that the package needs no data files."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULE = "redislock/locks/_lua.py"


class EmbedLua(BuildHookInterface):
    def initialize(self, version, build_data):
        files = {path.stem: path.read_bytes() for path in sorted(Path(self.root, "lua", "v1").glob("*.lua"))}
        Path(self.root, MODULE).write_text(
            f'"""Made from lua/v1 by hatch_build.py."""\n\nFILES = {files!r}\n'
        )
        build_data["artifacts"].append(MODULE)
