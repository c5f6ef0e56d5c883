"""Partitions between servers, inside a network namespace that this process has made for itself.

Every server listens on 127.0.0.1, so its port tells where a packet goes. Each server and client connects from
a loopback address of its own, which tells where the packet comes from. A routing rule on the two loses it.
"""

import contextlib
import functools
import itertools
import os
import socket
import subprocess
import sys
from typing import NamedTuple

_UNSHARE = ("unshare", "--net", "--map-root-user")
_OUTER = "REDISLOCK_TESTS_OUTER_NETWORK"
_VOID = 9  # a routing table; it leads to a bridge with no ports, which is silent where `blackhole` is not
_SET_UP = f"""
link set lo up
link add name void type bridge
link set void arp off up
route add default dev void table {_VOID}
rule add pref 100 lookup local
rule del pref 0
"""
_PREPARE = "ip -batch - && echo 1 > /proc/sys/net/ipv4/conf/void/route_localnet"


def _prepare(*wrapper):
    return subprocess.run([*wrapper, "sh", "-c", _PREPARE], input=_SET_UP, capture_output=True, text=True)


@functools.cache
def obstacle():
    """Why no namespace can be made here, or None if one can."""
    try:
        trial = _prepare(*_UNSHARE)
    except OSError as error:
        why = str(error)
    else:
        if not trial.returncode:
            return None
        why = " ".join(trial.stderr.split())
    return f"partitions need Linux, iproute2 and the right to run `{' '.join(_UNSHARE)}` ({why})"


def _namespace():
    return os.readlink("/proc/self/ns/net")


def is_private():
    return _OUTER in os.environ and os.environ[_OUTER] != _namespace()


def enter():
    """Starts this program again from its beginning, in a new namespace. There the call returns."""
    if not is_private():
        command = [*_UNSHARE, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, {**os.environ, _OUTER: _namespace()})
    _prepare().check_returncode()


class Host(NamedTuple):
    address: str  # from which it connects
    ports: tuple = ()  # on which it listens


def client_host(number):
    return Host(f"127.0.2.{number + 1}")


def connect_from(address):
    """For every later TCP connection of this process."""
    connect = socket.socket.connect

    def bind_and_connect(self, peer):
        if self.family == socket.AF_INET:
            self.bind((address, 0))
        return connect(self, peer)

    socket.socket.connect = bind_and_connect


def _requests(callers, listeners):
    return [
        f"from {caller.address} to 127.0.0.1 ipproto tcp dport {port}"
        for caller, listener in itertools.product(callers, listeners)
        for port in listener.ports
    ]


def _replies(listeners, callers):
    return [
        f"from 127.0.0.1 to {caller.address} ipproto tcp sport {port}"
        for caller, listener in itertools.product(callers, listeners)
        for port in listener.ports
    ]


def packets(senders, receivers):
    """All that goes one way, whoever opened the connection."""
    return _requests(senders, receivers) + _replies(senders, receivers)


def connections(callers, listeners):
    """Both ways, but only on the connections that one side opens, as behind a firewall."""
    return _requests(callers, listeners) + _replies(listeners, callers)


def everything(some, others):
    return packets(some, others) + packets(others, some)


@contextlib.contextmanager
def losing(traffic):
    assert is_private(), "this is not a namespace of our own"

    def rules(verb):
        lines = "".join(f"rule {verb} pref 10 {each} lookup {_VOID}\n" for each in traffic)
        subprocess.run(["ip", "-batch", "-"], input=lines, text=True, check=True)

    rules("add")
    try:
        yield
    finally:
        rules("del")
