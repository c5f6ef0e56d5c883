"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
RUN_BY_THEIR_OWN_TESTS = {"recipes.md", "migration.md"}


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_of(p) and p.name not in RUN_BY_THEIR_OWN_TESTS], ids=str
)
def test_the_examples_run(page, server, tmp_path, monkeypatch):
    program = tmp_path / "test_page.py"
    program.write_text(code_of(page).replace("redis://redis.example:6379", server.url))
    monkeypatch.setenv("REDISLOCK_URL", server.url)
    runner = ["-m", "pytest", "-q", "-p", "no:asyncio"] if "def test_" in code_of(page) else []
    run = subprocess.run([sys.executable, *runner, program], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
