"""The package finds its Lua and its lazily loaded modules however it is bundled."""

import shutil
import subprocess
import sys

import pytest

from ..support.alone import ROOT, finish
from .conftest import PROGRAMS

OUTPUTS = {"bundled_client": "True 1\n", "bundled_top_level": "True 30 report:mon QuorumClient\n"}
# Optional imports of our dependencies. They are here only for other tests, and would triple the build's time.
NOT_NEEDED = "pytest _pytest setuptools gevent eventlet django celery uvloop fakeredis cryptography mypy rich"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the wheel's contents. An editable install would hide a file that the wheel lacks."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, ROOT]
    subprocess.run(pip, check=True)
    return folder


@pytest.mark.timeout(240)
@pytest.mark.parametrize(
    ("program", "layout"), [("bundled_client", "onedir"), ("bundled_top_level", "onefile")]
)
def test_pyinstaller(host, installed, tmp_path, program, layout):
    command = [sys.executable, "-m", "PyInstaller", f"--{layout}", PROGRAMS / f"{program}.py"]
    command += [f"--exclude-module={name}" for name in NOT_NEEDED.split()]
    build = finish(command, 200, cwd=tmp_path, env=host.environment | {"PYTHONPATH": str(installed)})
    assert build.returncode == 0, build.stderr
    built = tmp_path / "dist" / program
    done = finish([built / program if layout == "onedir" else built], 30, cwd=tmp_path, env=host.environment)
    assert (done.stdout, done.stderr) == (OUTPUTS[program], ""), done.stderr


def test_a_zip_file_on_the_path(host, installed, tmp_path):
    archive = shutil.make_archive(tmp_path / "library", "zip", installed)
    program = f"import redislock, bundled_top_level; assert redislock.__file__.startswith({archive!r})"
    environment = host.environment | {"PYTHONPATH": f"{archive}:{PROGRAMS}"}
    done = finish([sys.executable, "-c", program], 30, cwd=tmp_path, env=environment)
    assert (done.stdout, done.stderr) == (OUTPUTS["bundled_top_level"], ""), done.stderr
