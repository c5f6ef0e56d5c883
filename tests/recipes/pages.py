"""The code on a page of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def files(page):
    """The page's Python, by the file name in each block's first line. A name's blocks are joined."""
    sources = {}
    for block in blocks(page, "python"):
        name = re.match(r"# (\w+\.py)\b", block)
        assert name, f"no test can run this block, whose first line names no file:\n{block}"
        sources[name[1]] = sources.get(name[1], "") + block
    return sources
