import contextlib
import itertools

import pytest

from .peers import Peer
from .versions import RELEASED, version_of

INTERFACES = ("sync", "async")
OLD, NEW = ([f"{version}_{interface}" for interface in INTERFACES] for version in ("old", "new"))
PAIRS = [*itertools.product(OLD, NEW), *itertools.product(NEW, OLD)]


@pytest.fixture(scope="session", autouse=True)
def installed():
    assert (RELEASED / "installed").exists(), "the released version is not installed: run `make compat`"


@pytest.fixture(scope="session")
def workers():
    """One process for each version and interface. Starting them for each test would take minutes."""
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(contextlib.closing(Peer(*name.split("_")))) for name in OLD + NEW
        }
        for worker in workers.values():
            assert version_of(worker.imported()) == worker.version
        yield workers


@pytest.fixture
def fleet(workers, server):
    """The four workers by name, each with a new client on this test's server."""
    for worker in workers.values():
        worker.connect(server.url)
    yield workers
    for worker in workers.values():
        worker.disconnect()


@pytest.fixture(params=PAIRS, ids="-".join)
def pair(request, fleet):
    return [fleet[name] for name in request.param]


@pytest.fixture(params=OLD)
def old(request, fleet):
    return fleet[request.param]


@pytest.fixture(params=NEW)
def new(request, fleet):
    return fleet[request.param]


@pytest.fixture
def one(pair):
    return pair[0]


@pytest.fixture
def other(pair):
    """A process of the version that `one` is not."""
    return pair[1]
