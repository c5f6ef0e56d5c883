"""The private names of redis-py that our adapter relies on. A failure says which one has changed."""

import ast
import asyncio
import inspect
import re
import socket
from pathlib import Path

import pytest
import redis
import redis.asyncio

import redislock

NAMES = {"_sock", "_reader", "_writer", "_connect", "_force_master_ip"}
PACKAGE = Path(redislock.__file__).parent
ADAPTER = PACKAGE / "drivers" / "redis_py.py"


def changed(name):
    return f"redis-py {redis.__version__} has changed {name}; adapt redislock/drivers/redis_py.py"


def test_sock_is_the_socket_and_can_be_taken_away(server):
    connection = redis.Connection(host="127.0.0.1", port=server.port, protocol=2)
    connection.connect()
    taken = getattr(connection, "_sock", None)
    assert isinstance(taken, socket.socket), changed("Connection._sock")
    with taken:
        connection._sock = None
        del connection
        assert taken.fileno() >= 0, changed("Connection._sock")
        taken.sendall(b"PING\r\n")
        assert taken.recv(99) == b"+PONG\r\n", changed("Connection._sock")


@pytest.fixture
async def connected(server):
    connection = redis.asyncio.Connection(host="127.0.0.1", port=server.port, protocol=2)
    await connection.connect()
    yield connection
    await connection.disconnect()


async def test_reader_is_the_stream_that_is_read(connected):
    reader = getattr(connected, "_reader", None)
    assert isinstance(reader, asyncio.StreamReader), changed("asyncio.Connection._reader")
    await connected.send_command("PING")
    assert await reader.readline() == b"+PONG\r\n", changed("asyncio.Connection._reader")


async def test_writer_is_the_stream_and_can_be_taken_away(connected):
    taken = getattr(connected, "_writer", None)
    assert isinstance(taken, asyncio.StreamWriter), changed("asyncio.Connection._writer")
    connected._writer = None
    await connected.disconnect()
    assert not taken.is_closing(), changed("asyncio.Connection._writer")
    taken.close()


def test_connect_gives_a_connection_its_socket(server):
    opened = []

    class Connection(redis.Connection):
        def _connect(self):
            opened.append(socket.create_connection(("127.0.0.1", server.port)))
            return opened[0]

    connection = Connection(host="127.0.0.1", port=server.port, protocol=2)
    connection.send_command("CLIENT", "INFO")
    info = connection.read_response()
    assert opened and b":%d " % opened[0].getsockname()[1] in info, changed("Connection._connect")
    connection.disconnect()


async def test_connect_is_what_opens_an_async_connection(server):
    calls = []

    class Connection(redis.asyncio.Connection):
        async def _connect(self):
            calls.append(self.is_connected)
            await super()._connect()
            calls.append(self.is_connected)

    connection = Connection(host="127.0.0.1", port=server.port, protocol=2)
    await connection.connect()
    await connection.disconnect()
    assert calls == [False, True], changed("asyncio.Connection._connect")


@pytest.mark.parametrize("library", [redis, redis.asyncio], ids=["sync", "async"])
def test_force_master_ip_keeps_the_address_that_the_user_gave(library):
    if "force_master_ip" not in inspect.signature(library.Sentinel).parameters:
        pytest.skip("this redis-py has no such option")
    forced = getattr(library.Sentinel([], force_master_ip="127.0.0.2"), "_force_master_ip", None)
    assert forced == "127.0.0.2", changed("Sentinel._force_master_ip")


def borrowed_names(path):
    """The private names that a module uses on objects other than its own."""
    tree = ast.parse(path.read_text())
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names.append(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr"):
            names.append(ast.unparse(node.args[1]).strip("'"))
        elif isinstance(node, ast.ClassDef) and re.search(
            "redis|Connection", ast.unparse(ast.Tuple(node.bases))
        ):
            names += re.findall(r"(?:self\.|def )(\w+)", ast.unparse(node))
    return {name for name in names if re.fullmatch(r"_[a-z]\w*", name)}


def test_the_adapter_uses_just_these_names_and_no_other_module_uses_any():
    assert borrowed_names(ADAPTER) == NAMES
    assert [path for path in PACKAGE.rglob("*.py") if borrowed_names(path) & NAMES] == [ADAPTER]
