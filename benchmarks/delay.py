"""A loopback proxy, in a process of its own, that adds a millisecond to every round trip."""

import collections
import multiprocessing
import select
import selectors
import socket
import time
from contextlib import contextmanager, suppress

DELAY = 0.001


def _relay(listener, port):
    selector, due = selectors.DefaultSelector(), collections.deque()
    selector.register(listener, selectors.EVENT_READ)
    while True:
        # The selector's own timeout is in whole milliseconds.
        select.select([selector], [], [], max(0, due[0][0] - time.monotonic()) if due else None)
        for key, _ in selector.select(0):
            if key.fileobj is listener:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for source, sink, delay in ((near, far, 0), (far, near, DELAY)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    selector.register(source, selectors.EVENT_READ, (sink, delay))
                continue
            (sink, delay), data = key.data, b""
            with suppress(OSError):
                data = key.fileobj.recv(65536)
                due.append((time.monotonic() + delay, sink, data)) if delay else sink.sendall(data)
            if not data:
                selector.unregister(key.fileobj)
        while due and due[0][0] <= time.monotonic():
            _, sink, data = due.popleft()
            with suppress(OSError):
                sink.sendall(data)


@contextmanager
def delayed(port):
    """Yields the URL of the proxy."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        relay = multiprocessing.get_context("spawn").Process(
            target=_relay, args=(listener, port), daemon=True
        )
        relay.start()
        try:
            yield f"redis://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            relay.kill()
            relay.join()
