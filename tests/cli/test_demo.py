"""`demo` from an installed wheel, and without a real server."""

import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def assert_real_outcomes(out):
    unlocked, locked = map(int, re.findall(r"sold (\d+)", out))
    assert unlocked > locked == 100
    dead, successor = map(int, re.findall(r"fence (\d+)", out))
    assert successor > dead


def test_demo_falls_back_to_fakeredis(cli, tmp_path, db):
    done = cli("demo", PATH=str(tmp_path))
    assert (done.status, done.err) == (0, "")
    assert "fakeredis" in done.out
    assert_real_outcomes(done.out)
    assert db.keys() == []  # of the server in the environment


def test_the_wheel_works_outside_the_checkout(tmp_path, environment):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, home = (sys.executable, "-m", "pip"), tmp_path / "venv"
    run(*pip, "wheel", "--no-deps", CHECKOUT)
    venv.create(home)
    run(*pip, "--python", home / "bin/python", "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # The dependencies are borrowed. A .pth file does not bring in others, so the checkout stays out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert run(home / "bin/python", "-c", "import redislock; print(redislock.__file__)").startswith(str(home))

    out = run(home / "bin/redislock", "demo")
    assert "-server at" in out
    assert_real_outcomes(out)
    command = home / "bin/redislock"
    assert "job is held" in run(command, "run", "job", "--", command, "inspect", "job")
