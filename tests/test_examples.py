"""Each example runs as it stands. `test_x` checks what `examples/x.py` prints."""

import re
import sys
from subprocess import PIPE

import pytest

from .recipes.pages import ROOT
from .recipes.processes import process_group

EXAMPLES = ROOT / "examples"
RUN_BY_THE_CACHE_TESTS = {"product_page"}


@pytest.fixture
def printed(request, tmp_path):
    """The lines that the example with the test's name prints."""
    command = [sys.executable, EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"]
    with process_group(command, cwd=tmp_path, stdout=PIPE, stderr=PIPE, text=True) as process:
        output, errors = process.communicate(timeout=100)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return output.splitlines()


def test_every_example_has_a_test():
    names = {path.stem for path in EXAMPLES.glob("*.py")} - RUN_BY_THE_CACHE_TESTS
    assert names and not {name for name in names if f"test_{name}" not in globals()}


def test_basic_sync(printed):
    total, holding, rival, after = printed
    assert total == "200 additions made 200"
    assert re.fullmatch(r"holding 'report' with fence \d+", holding)
    assert re.match(r"another thread got LockTimeout.*'nightly'", rival)
    assert after == "locked after the block: False"


def test_basic_async(printed):
    total, stopped = printed
    assert total == "100 deposits made 100"
    assert stopped.startswith("stopped: lock 'import' was lost")


def test_flash_sale(printed):
    assert printed[1:] == [
        "the others: 100 bought, 199 found it sold out",
        "buyer 0 woke and ordered: refused",
        "100 orders for 100 units",
    ]


def test_sqlite_fence(printed):
    newer = re.fullmatch(r"fence (\d+) writes 150: accepted", printed[0])
    stale = re.fullmatch(r"fence (\d+) writes 70: refused", printed[1])
    assert int(newer[1]) > int(stale[1])
    assert printed[2:] == ["the stalled holder got LockLost", "balance: 150"]


def test_crawler(printed):
    *hosts, total = printed
    assert sum(int(re.fullmatch(r"host-[ab] stored (\d+) pages", line)[1]) for line in hosts) == 100
    assert total == "100 pages, 0 duplicates"


def test_leader_election(printed):
    leaders = [re.match(r"node (\w) leads in term (\d+)", line) for line in printed[::2]]
    first, second, third = names = [leader[1] for leader in leaders]
    terms = [int(leader[2]) for leader in leaders]
    assert sorted(names) == ["a", "b", "c"]
    assert terms[0] < terms[1] < terms[2]
    assert printed[1::2] == [f"node {first} is killed", f"node {second} resigns", f"node {third} resigns"]


def test_leaderboards(printed):
    assert [sorted(line.split()[3:]) for line in printed[:2]] == [["ran", "skipped", "skipped"]] * 2
    assert printed[2:] == [
        "day:2030-01-07: red 9, green 6, blue 3; expiry set 1 time, 2 days left",
        "day:2030-01-08: red 9, green 6, blue 3; expiry set 1 time, 2 days left",
        "week:2030-W02: red 18, green 12, blue 6; expiry set 1 time, 14 days left",
    ]


def test_unpaid_orders(printed):
    assert printed == [
        "order 2 is paid",
        "29 min later: 2 waiting",
        "cancelled order 1 of 19.90, at attempt 1",
        "order 3 will be tried again: the warehouse is not answering",
        "1 min later: 1 waiting",
        "cancelled order 3 of 19.90, at attempt 2",
        "1 min later: 0 waiting",
    ]


def test_prices_behind(printed):
    assert printed == [
        "price:2: readers see 1299, SQLite has None",
        "saved 3 in one transaction",
        "price:2: readers see 1299, SQLite has 1299",
        "saved 1 in one transaction",
        "the bad price is kept, to be tried again or replaced",
        "price:1: readers see 2500, SQLite has 2500",
    ]
