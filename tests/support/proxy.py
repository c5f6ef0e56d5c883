"""TCP proxies to loopback ports, which are slow or fail on demand."""

import collections
import contextlib
import re
import select
import socket
import threading
import time

CHUNK = 65536
DATA = "requests", "replies", "pushes"


class Connection:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.subscribed = self.doomed = self.forgotten = self.resets = False


class Proxy:
    def __init__(self, port):
        self.upstream = port
        self.delay = 0.0  # added to everything that the server sends
        self.round_trip = 0.0  # half is added each way; as on a long cable, data behind does not wait for it
        self.bandwidth = None  # bytes a second each way, which the connections share
        self.refusing = False  # new connections are closed at once; those that are open stay
        self.ignoring = False  # new connections never get an answer; those that are open stay
        self.rewrite = lambda data: data  # what the server sends
        self.requests = []  # every chunk that a client sent
        self.connections = set()
        self._flowing = {way: threading.Event() for way in (*DATA, "connections")}
        self._booking, self._busy_until = threading.Lock(), {"up": 0.0, "down": 0.0}
        self._doomed = self._held_from = None
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.resume()
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, *ways):
        """Keeps back new "connections", or some of DATA; by default all of that, as a silent network does."""
        for way in ways or DATA:
            self._flowing[way].clear()

    def resume(self, *ways):
        self.refusing = self.ignoring = False
        self.flow(*ways)

    def flow(self, *ways):
        """Ends a `hold`, and nothing else."""
        for way in ways or self._flowing:
            self._flowing[way].set()

    def cut(self, subscribers_only=False):
        for connection in list(self.connections):
            if connection.subscribed or not subscribers_only:
                self._end(connection)

    def forget(self, reset=False):
        """Drops the open connections and tells neither end, as a balancer does with idle ones.

        What is sent on one vanishes. With `reset`, the client is cut off when it next sends.
        """
        for connection in list(self.connections):
            connection.resets, connection.forgotten = reset, True

    def go_down(self):
        self.refusing = True
        self.cut()

    def lose_reply_to(self, text):
        """The next request that holds `text` reaches the server, and its connection dies before the reply."""
        self._doomed = text

    def hold_replies_from(self, text):
        """Keeps back replies, beginning with that to the next request that holds `text`."""
        self._held_from = text

    def has_seen(self, text):
        return text in b"".join(list(self.requests))

    def close(self):
        _shut_down(self._listener)
        self._listener.close()
        self.cut()
        self.resume()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._flowing["connections"].wait()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    connection = Connection(client, socket.create_connection(("127.0.0.1", self.upstream)))
                except OSError:
                    client.close()
                    continue
                connection.forgotten = self.ignoring
                self.connections.add(connection)
                for end in (connection.client, connection.server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pump in (self._pump_requests, self._pump_replies):
                    threading.Thread(target=self._run, args=(pump, connection), daemon=True).start()

    def _run(self, pump, connection):
        with contextlib.suppress(OSError):
            pump(connection)
        self._end(connection)

    def _pump_requests(self, connection):
        for data in _delayed(connection.client, lambda: self.round_trip / 2):
            self.requests.append(data)
            if connection.resets:
                return
            if connection.forgotten:
                continue
            if b"SUBSCRIBE" in data:
                connection.subscribed = True
            if self._held_from and self._held_from in data:
                self._held_from = None
                self.hold("replies")
            if self._doomed and self._doomed in data:
                self._doomed, connection.doomed = None, True
            self._flowing["requests"].wait()
            self._send(connection.server, data, "up")

    def _pump_replies(self, connection):
        for data in _delayed(connection.server, lambda: self.round_trip / 2 + self.delay):
            if connection.doomed:
                return
            self._flowing["pushes" if connection.subscribed else "replies"].wait()
            if not connection.forgotten:
                self._send(connection.client, self.rewrite(data), "down")

    def _send(self, sink, data, way):
        if bandwidth := self.bandwidth:
            with self._booking:
                arrival = self._busy_until[way] = (
                    max(self._busy_until[way], time.monotonic()) + len(data) / bandwidth
                )
            time.sleep(max(0, arrival - time.monotonic()))
        sink.sendall(data)

    def _end(self, connection):
        self.connections.discard(connection)
        _shut_down(connection.client)
        _shut_down(connection.server)


def _shut_down(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _delayed(source, latency):
    """Yields what a socket receives, each chunk `latency()` after it came. It reads on in the meantime."""
    under_way, readable = collections.deque(), select.poll()
    readable.register(source, select.POLLIN)
    while True:
        left = under_way[0][0] - time.monotonic() if under_way else None
        if left is not None and left <= 0:
            if not (data := under_way.popleft()[1]):
                return
            yield data
        elif left is None or readable.poll(left * 1000):
            data = source.recv(CHUNK)
            under_way.append((time.monotonic() + latency(), data))
            if not data:
                readable.unregister(source)


class Gateway:
    """A proxy before each server of a Sentinel or Cluster deployment.

    Replies name the proxies in place of the servers, so a client of `url` never goes round them.
    """

    # Free ports all have five digits, so no length changes.
    _ADDRESS = re.compile(rb"((?:127\.0\.0\.1|port)(?:\r\n\$5\r\n|\r\n:|[:= ]))(\d{5})\b")

    def __init__(self, deployment):
        servers = [*deployment.servers, *getattr(deployment, "sentinels", ())]
        self.proxies = {server: Proxy(server.port) for server in servers}
        self._ports = {b"%d" % server.port: b"%d" % proxy.port for server, proxy in self.proxies.items()}
        self.url = self._translate(deployment.url.encode()).decode()
        for proxy in self.proxies.values():
            proxy.rewrite = self._translate

    def _translate(self, data):
        return self._ADDRESS.sub(lambda found: found[1] + self._ports.get(found[2], found[2]), data)

    def close(self):
        for proxy in self.proxies.values():
            proxy.close()
