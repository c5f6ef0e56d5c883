"""Mocks of proxies that understand Redis's protocol, with real servers behind them."""

import contextlib
import socket
import threading

import hiredis
from redis.crc import key_slot

SCRIPTS = (b"EVAL", b"EVALSHA")
UNKNOWN = b"-ERR unknown command '%b', with args beginning with: \r\n"
UNSUPPORTED = b"-unsupported command '%b'\r\n"  # as older Envoys word it


def _in_background(function, *arguments):
    def run():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


class Session(contextlib.ExitStack):
    """One client's connection, and those that were opened for it."""

    def __init__(self, client):
        super().__init__()
        self.client, self.password = client, None
        self.subscriptions = {}  # by channel
        self._upstreams = {}
        self.callback(_hang_up, client)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def commands(self):
        reader = hiredis.Reader()
        while data := self.client.recv(65536):
            reader.feed(data)
            yield from iter(reader.gets, False)

    def connect(self, server):
        upstream = socket.create_connection(("127.0.0.1", server.port))
        self.callback(_hang_up, upstream)
        return upstream

    def forward(self, server, command):
        if server not in self._upstreams:
            self._upstreams[server] = self.connect(server)
        return _exchange(self._upstreams[server], command)


def _exchange(upstream, command):
    """The reply, as the server sent it."""
    upstream.sendall(hiredis.pack_command(tuple(command)))
    reader, chunks = hiredis.Reader(), []
    while reader.gets() is False:
        chunks.append(upstream.recv(65536))
        if not chunks[-1]:
            raise ConnectionResetError
        reader.feed(chunks[-1])
    return b"".join(chunks)


class Middlebox:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sessions = []
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        _in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        for end in (self._listener, *(session.client for session in self._sessions)):
            _hang_up(end)

    def answer(self, session, name, command):
        raise NotImplementedError

    def _accept(self):
        while True:
            self._sessions.append(Session(self._listener.accept()[0]))
            _in_background(self._serve, self._sessions[-1])

    def _serve(self, session):
        with session:
            for command in session.commands():
                session.client.sendall(self.answer(session, command[0].upper(), command))


class TerseSentinel(Middlebox):
    """It names the primary, and does not say when it last heard from it."""

    def __init__(self, server):
        self.server = server
        super().__init__()

    def answer(self, session, name, command):
        if name != b"SENTINEL":
            return UNKNOWN % name
        fields = "ip", "127.0.0.1", "port", self.server.port, "flags", "master", "config-epoch", 0
        return hiredis.pack_command(fields) if command[1].upper() == b"MASTER" else b"*0\r\n"


class Envoy(Middlebox):
    """Envoy's Redis filter. It passes on commands that have a key, and has errors of its own."""

    KEYED = (*SCRIPTS, b"GET", b"MGET", b"SET", b"DEL", b"EXISTS", b"PTTL", b"PEXPIRE", b"PUBLISH")

    def __init__(self, server, refusal=UNKNOWN, also=()):
        self.server, self.refusal, self.passes = server, refusal, (*self.KEYED, *also)
        self.password = None  # a new one also ends the logins that were made with the old
        self.passed = []
        self.failure = None
        super().__init__()

    def fail_once(self, text, error, runs):
        """Answers the next command that holds `text` with `error`: after it has run, or in place of that."""
        self.failure = text, b"-%b\r\n" % error.encode(), runs

    def answer(self, session, name, command):
        if name == b"AUTH":
            session.password = command[-1].decode()
            return b"+OK\r\n" if session.password == self.password else b"-WRONGPASS invalid password\r\n"
        if session.password != self.password:
            return b"-NOAUTH Authentication required.\r\n"
        if name == b"PING":
            return b"+PONG\r\n"
        if name not in self.passes:
            return self.refusal % command[0]
        text, error, runs = self.failure or (None, None, True)
        fails = text is not None and any(text in word for word in command)
        if fails and not runs:
            self.failure = None
            return error
        self.passed.append(command)
        reply = session.forward(self.server, command)
        if fails and not reply.startswith(b"-NOSCRIPT"):
            self.failure = None
            return error
        return reply


class VirtualShard(Middlebox):
    """One address that claims every slot, over several servers, as ElastiCache Serverless has.

    A channel lives on the server of its slot, so what a script publishes on another reaches nobody.
    """

    def __init__(self, servers):
        self.servers = servers
        super().__init__()

    def server_of(self, key):
        return self.servers[key_slot(key) * len(self.servers) // 16384]

    def answer(self, session, name, command):
        if name == b"CLUSTER" and command[1].upper() == b"SLOTS":
            return b"*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$9\r\n127.0.0.1\r\n:%d\r\n" % self.port
        if name in (b"WAIT", b"CONFIG", b"KEYS", b"PSUBSCRIBE"):
            return UNKNOWN % command[0]
        if name in (b"SUBSCRIBE", b"SSUBSCRIBE"):
            for channel in command[1:]:
                self._subscribe(session, name, channel)
            return b""
        if session.subscriptions:  # PING or an unsubscription, whose reply comes back as pushes do
            upstream = session.subscriptions.get(command[-1]) or next(iter(session.subscriptions.values()))
            upstream.sendall(hiredis.pack_command(tuple(command)))
            return b""
        if name in SCRIPTS:
            key = command[3] if int(command[2]) else b""
        else:
            key = command[1] if name in (*Envoy.KEYED, b"SPUBLISH") else b""
        return session.forward(self.server_of(key), command)

    def _subscribe(self, session, name, channel):
        upstream = session.subscriptions[channel] = session.connect(self.server_of(channel))
        session.client.sendall(_exchange(upstream, (name, channel)))

        def relay():
            while data := upstream.recv(65536):
                session.client.sendall(data)

        _in_background(relay)
