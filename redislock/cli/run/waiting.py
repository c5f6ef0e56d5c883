"""The line that says who holds the lock and where we stand, while `run` waits on a terminal."""

import os
import socket
import sys
import threading
from typing import Self

from rich.cells import set_cell_size

from ...api.client import Client
from ...errors import LockError
from ...runtime import now
from .. import views
from ..text import printable, span
from .terminal import Terminal

REDRAW_EVERY = 0.25
_ERASE = "\r\x1b[K"


class WaitingLine:
    def __init__(self, client: Client, name: str, terminal: Terminal, enabled: bool) -> None:
        self._client, self._name, self._terminal, self._enabled = client, name, terminal, enabled
        self._over = threading.Event()
        self._writing = threading.Lock()
        self._drawn = False

    def __enter__(self) -> Self:
        if self._enabled:
            threading.Thread(target=self._keep_drawing, daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.erase()

    def erase(self) -> None:
        """For good. It does not wait for the thread, which may be waiting for Redis."""
        with self._writing:
            self._over.set()
            if self._drawn:
                self._draw("")

    def _keep_drawing(self) -> None:
        began = now()
        while not self._over.wait(REDRAW_EVERY):
            state = self._state()
            with self._writing:
                if not self._over.is_set() and self._terminal.is_ours:
                    width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
                    self._draw(set_cell_size(f"Waiting {span(now() - began)}{state}", width).rstrip())

    def _draw(self, line: str) -> None:
        # The cursor goes back to the start, so that a warning overwrites the line instead of following it.
        print(f"{_ERASE}{line}\r", end="", file=sys.stderr, flush=True)
        self._drawn = bool(line)

    def _state(self) -> str:
        try:
            info = views.look_up(self._client, self._name)
        except LockError:
            return "; Redis is not answering"
        queue = [(waiter.host, waiter.pid) for waiter in info.waiters]
        us = socket.gethostname(), os.getpid()
        state = f", {queue.index(us) + 1} of {len(queue)} in the queue" if us in queue else ""
        if info.holders:
            holder, others = info.holders[0], len(info.holders) - 1
            state += f"; held by {views.who(holder)}" + (f" and {others} more" if others else "")
            state += "" if holder.held_for is None else f" for {span(holder.held_for)}"
            state += f" ({printable(holder.label)})" if holder.label else ""
        return state
