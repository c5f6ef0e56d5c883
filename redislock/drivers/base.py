"""What every driver has."""

import _thread
import contextlib
import os
import select
import sys
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable

from ..runtime import Runtime, log
from ..transport import Network

CALLBACK_THREADS = 4
IS_FREE_THREADED = "free-threading" in sys.version


class Driver(Runtime, Network):
    is_inherited = False  # from the parent process

    def __init__(self) -> None:
        super().__init__()
        self.new_lock = threading.Lock
        self.sockets: dict[int, os.stat_result] = {}  # by descriptor, while each is open
        self._callbacks: deque[Callable[[], object]] = deque()
        self._callback_threads = 0

    @abstractmethod
    def notify(self, callback: Callable[[], object], is_async: bool) -> None:
        """Runs a user's callback where it cannot hold up renewal."""

    @property
    def is_outdated(self) -> bool:
        """Whether gevent or eventlet has been patched in since it began."""
        return threading.Lock is not self.new_lock

    def start_thread(self, target: Callable[[], object], name: str) -> None:
        """`Thread.start` waits for its thread, while we have the mutex or the event loop.

        Free-threaded Python begins a wait by yielding the processor 40 times: 0.1 s on a busy machine.
        So there a bare thread does the waiting.
        """
        thread = threading.Thread(target=target, name=f"redislock-{name}", daemon=True)
        if IS_FREE_THREADED:
            _thread.start_new_thread(_start_or_run, (thread,))
        else:
            thread.start()

    def in_thread(self, callback: Callable[[], object]) -> None:
        """Runs a callback on one of a few threads, which last only while callbacks wait."""
        self._callbacks.append(callback)
        self.soon(self._add_callback_thread)

    def _add_callback_thread(self) -> None:
        if self._callbacks and self._callback_threads < CALLBACK_THREADS:
            self.start_thread(self._run_callbacks, "callback")
            self._callback_threads += 1

    def _run_callbacks(self) -> None:
        while callback := self._next_callback():
            try:
                callback()
            except BaseException:
                log.exception("a callback raised")

    def _next_callback(self) -> Callable[[], object] | None:
        while True:
            with contextlib.suppress(IndexError):
                return self._callbacks.popleft()  # a holder's margin is too short to wait for the mutex
            with self.mutex:
                if not self._callbacks:
                    self._callback_threads -= 1
                    return None

    def remember_socket(self, descriptor: int) -> None:
        if hasattr(os, "fork"):
            self.sockets[descriptor] = os.fstat(descriptor)

    def after_fork(self) -> None:
        """In the child: lets go of the sockets without a shutdown, which would cut off the parent too."""
        self.mutex, self.stopped, self.is_inherited = threading.RLock(), True, True
        self.ready.clear()
        with open(os.devnull, "rb") as nothing:
            for descriptor, socket in list(self.sockets.items()):
                with contextlib.suppress(OSError):
                    if os.path.samestat(socket, os.fstat(descriptor)):  # a daemon may have reused the number
                        os.dup2(nothing.fileno(), descriptor, inheritable=False)  # its object will close it


def _start_or_run(thread: threading.Thread) -> None:
    """The bare thread does the work only as a last resort: one that `threading` has seen can hang an exit."""
    try:
        thread.start()
    except RuntimeError:  # no more threads can be had
        thread.run()


def readiness(descriptor: int, to_write: bool = False) -> Callable[[float], object]:
    """A function that waits, for so many ms at most, and says whether the socket is ready."""
    if not hasattr(select, "poll"):  # as on Windows, and under eventlet
        sets = ([], [descriptor]) if to_write else ([descriptor], [])
        return lambda ms: any(select.select(*sets, [], ms / 1000))
    poll = select.poll()  # select() refuses descriptors above 1,023
    poll.register(descriptor, select.POLLOUT if to_write else select.POLLIN)
    return poll.poll
