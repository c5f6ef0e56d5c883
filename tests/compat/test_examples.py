"""The release's README, manual and examples run on today's code, and its own tests judge them."""

import os
import shutil
import subprocess
import sys

import pytest

from ..recipes.processes import process_group
from .versions import RELEASED, version_of

TESTS = [
    "recipes/test_fastapi.py",
    "recipes/test_django.py",
    "recipes/test_celery.py",
    "recipes/test_cron.py",
    "test_examples.py",
    "cache/test_loading.py::test_the_product_page_example",
    "test_docs.py::test_the_examples_run",
    "test_migration.py",
]
# Where those tests use private names, and what stands in for them.
REPLACEMENTS = {
    "tests/support/deployments.py": {
        "from redislock.core.keys import slot_of\n": "from redis.crc import key_slot as slot_of\n",
    },
    "tests/test_migration.py": {
        # This fixture is the documented way to give `lock()` a server for one test.
        "@pytest.fixture\ndef page(": (
            "@pytest.fixture\ndef server(redislock_server):\n    return redislock_server\n\n\n"
            "@pytest.fixture\ndef page("
        ),
        '    monkeypatch.setattr("redislock.toplevel._clients", {})\n': "",
        "    if client := redislock.toplevel._clients.get(False):\n        client.close()\n": "",
    },
}


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The release's files without its package, so that `import redislock` there finds today's."""
    folder = tmp_path_factory.mktemp("release")
    shutil.copytree(RELEASED / "source", folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "redislock")
    for name, replacements in REPLACEMENTS.items():
        text = (folder / name).read_text()
        for old, new in replacements.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (folder / name).write_text(text)
    assert version_of(python(folder, "-c", "import redislock; print(redislock.__file__, end='')")) == "new"
    return folder


def python(folder, *arguments, **variables):
    """Runs today's Python, which must succeed, and returns what it printed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    options = {"cwd": folder, "env": inherited | variables, "text": True}
    command = [sys.executable, *arguments]
    with process_group(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        output, _ = process.communicate()
    if process.returncode:
        pytest.fail(output, pytrace=False)
    return output


@pytest.mark.parametrize("tests", TESTS)
def test_the_releases_examples(release, tests, tmp_path):
    output = python(release, "-m", "pytest", "-q", f"--basetemp={tmp_path}", f"tests/{tests}")
    summary = output.splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary, output


def test_the_migrated_code_finds_its_server_in_redis_url(release, server):
    """The page says that it does, and the fixture that stands in above hides it."""
    program = """
import redis, sys
from tests.recipes import pages
exec(pages.files("migration.md")["redis_lock_after.py"])
run(lambda: print(redis.Redis.from_url(sys.argv[1]).exists("lock:report")))
"""
    assert python(release, "-c", program, server.url, REDIS_URL=server.url) == "1\n"
