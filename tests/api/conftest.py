import pytest


@pytest.fixture
def server(redislock_server):
    """Here `redislock.lock()` uses the test's server too."""
    assert redislock_server.kind != "fakeredis"
    return redislock_server
