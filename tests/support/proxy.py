"""A TCP proxy to a loopback port, which fails on demand."""

import contextlib
import socket
import threading
import time


class Proxy:
    def __init__(self, port):
        self.upstream = port
        self.delay = 0.0  # added to everything that the server sends
        self.refusing = False
        self.requests = []  # every chunk that a client sent
        self._flowing = {way: threading.Event() for way in ("requests", "replies", "pushes")}
        self._doomed = self._held_from = None
        self._pairs = set()
        self._subscribers = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.resume()
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, *ways):
        """Keeps back "requests", "replies" or "pushes"; by default all, as a silent network does."""
        for way in ways or self._flowing:
            self._flowing[way].clear()

    def resume(self, *ways):
        self.refusing = False
        for way in ways or self._flowing:
            self._flowing[way].set()

    def cut(self, subscribers_only=False):
        for pair in list(self._subscribers if subscribers_only else self._pairs):
            self._end(pair)

    def go_down(self):
        self.refusing = True
        self.cut()

    def lose_reply_to(self, text):
        """The next request that holds `text` reaches the server, and its connection dies before the reply."""
        self._doomed = text

    def hold_replies_from(self, text):
        """Keeps back replies, beginning with that to the next request that holds `text`."""
        self._held_from = text

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.resume()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    pair = client, socket.create_connection(("127.0.0.1", self.upstream))
                except OSError:
                    client.close()
                    continue
                self._pairs.add(pair)
                state = {"doomed": False}
                for end in pair:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pump in (self._pump_requests, self._pump_replies):
                    threading.Thread(target=self._run, args=(pump, pair, state), daemon=True).start()

    def _run(self, pump, pair, state):
        with contextlib.suppress(OSError):
            pump(pair, state)
        self._end(pair)

    def _pump_requests(self, pair, state):
        while data := pair[0].recv(65536):
            self.requests.append(data)
            if b"SUBSCRIBE" in data:
                self._subscribers.add(pair)
            if self._held_from and self._held_from in data:
                self._held_from = None
                self.hold("replies")
            if self._doomed and self._doomed in data:
                self._doomed, state["doomed"] = None, True
            self._flowing["requests"].wait()
            pair[1].sendall(data)

    def _pump_replies(self, pair, state):
        while (data := pair[1].recv(65536)) and not state["doomed"]:
            self._flowing["pushes" if pair in self._subscribers else "replies"].wait()
            time.sleep(self.delay)
            pair[0].sendall(data)

    def _end(self, pair):
        self._pairs.discard(pair)
        self._subscribers.discard(pair)
        for end in pair:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
