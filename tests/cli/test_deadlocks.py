"""Where holders and waiters are, and cycles of waits, on the screen."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from ..support.deployments import wait_for

PROGRAM = """
import sys, threading, redislock
client, both = redislock.Client(sys.argv[1]), threading.Barrier(2)
def pay():
    with client.lock("order:7"):
        both.wait()
        client.lock("stock:9").acquire(60)
def reserve():
    with client.lock("stock:9"):
        both.wait()
        client.lock("order:7").acquire(60)
threading.Thread(target=pay, name="payer").start()
reserve()
"""


@pytest.fixture
def stuck(server, client, tmp_path):
    (program := tmp_path / "shop.py").write_text(PROGRAM)
    with subprocess.Popen([sys.executable, program, server.url]) as process:
        try:
            wait_for(lambda: (info := client.inspect("order:7")) and info.cycle)
            yield process
        finally:
            process.kill()


def test_a_cycle_is_marked_and_drawn_as_the_manual_shows(cli, stuck):
    for words in (["list"], ["watch", "--count", 1]):
        rows = cli(*words).out
        assert re.search(r"order:7 .* CYCLE  shop\.py:5\n", rows) and "CYCLE  shop.py:9\n" in rows
    assert "2 in a cycle of waits" in rows
    shown = cli("inspect", "order:7").out
    assert "  where   shop.py:5 in pay on payer\n" in shown
    assert "\n     shop.py:11 in reserve on MainThread\n" in shown

    def shape(text):
        return re.sub(
            r"\S*:\d+ at |\S+\.py:\d+| on \S+?(?=,|\n)", "", text[text.index("A cycle of waits.") :]
        )

    manual = re.search(r"A cycle of waits\..*?(?=```)", Path("docs/on-call.md").read_text(), re.DOTALL)[0]
    assert shape(shown) == shape(manual)
    (record,) = cli("inspect", "order:7", "--json").records
    assert [wait["name"] for wait in record["cycle"]["waits"]] == ["order:7", "stock:9"]
    assert record["holders"][0]["where"] == "shop.py:5 in pay on payer"


def test_the_token_that_is_shown_frees_that_holder(cli, stuck, client):
    token = re.search(r"token +(\S+)", cli("inspect", "order:7").out)[1]
    assert re.fullmatch(r"[0-9a-f]+-\d+", token)
    assert cli("force-release", "order:7", "--token", token, "--yes").status == 0
