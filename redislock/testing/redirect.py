"""Keeps `lock()` and `Client()` on a throwaway server, whatever the application configures."""

import contextlib
from collections.abc import Iterator
from functools import partial

from ..api import default, toplevel
from ..api.base_client import BaseClient
from ..drivers.redis_py import target_of
from ..drivers.threads import ThreadDriver
from .local import is_at, sessions_at
from .server import Server, open_ports


@contextlib.contextmanager
def redirected_to(server: Server) -> Iterator[None]:
    """The application's settings stay in force. Afterwards all is as it was before."""
    earlier, earlier_clients, earlier_redirect = default.chosen, toplevel._clients, default.redirect
    clients = [each for each in list(default.followers) if isinstance(each, BaseClient)]
    were_closed = [client for client in clients if client._closed]
    default.redirect = partial(_stand_in, server, keep=True)
    try:
        toplevel.use(_stand_in(server, earlier or default.of_url(server.url), keep=False))
        yield
    finally:
        for session in sessions_at(server.port):
            if isinstance(session.runtime, ThreadDriver):  # an async one ends with its event loop
                session.runtime.finish(session.close(), session.close)
        for client in list(default.followers):
            if isinstance(client, BaseClient):  # an application's shutdown must not fail the next test
                client._closed = client in were_closed
        default.redirect, toplevel._clients = earlier_redirect, earlier_clients
        default.choose(earlier)


def _stand_in(server: Server, choice: default.Choice, keep: bool) -> default.Choice:
    """With `keep`, a choice of throwaway servers stands: the test means it."""
    targets = {kind: target_of(source, kind) for kind, source in choice.sources.items()}
    if keep and all(any(is_at(target, port) for port in open_ports()) for target in targets.values()):
        return choice
    sources = {
        kind: server.url + "?decode_responses=True" * bool(target.seeds[0].settings.get("decode_responses"))
        for kind, target in targets.items()
    }
    return default.Choice(sources, choice.settings, forced={"replicas": "auto"})  # it has none
