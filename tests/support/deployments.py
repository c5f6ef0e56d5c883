"""Real servers in each topology. Every one is a context manager that stops what it started."""

import contextlib
import re
import time

import redis

from redislock.testing import Server
from redislock.transport.requests import slot_of

QUICK_SYNC = ("--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1)


def connect(server, **settings):
    return redis.Redis.from_url(server.url, protocol=2, **settings)


def wait_for(condition, within=30):
    """For set-up, which blocks. A server that is not ready yet counts as "not yet"."""
    deadline = time.monotonic() + within
    while True:
        with contextlib.suppress(redis.RedisError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"not true within {within} s"
        time.sleep(0.02)


def leftovers(connection):
    """Keys other than the fence counters, which are per slot, and the history. Both expire."""
    keys = connection.scan_iter(count=1000)
    return sorted(key for key in keys if not re.search(rb"\}fence$|~rl\{\d+\}history:[a-z-]+$", key))


def land_late(connection, request):
    """Delivers a copy of a recorded request now. Returns its reply."""
    late = connection.connection_pool.make_connection()
    late.send_packed_command([request])
    return late.read_response()


def version(server):
    return tuple(int(part) for part in connect(server).info()["redis_version"].split("."))


def await_replicas(primary, count):
    """Until that many acknowledge a write: one that has just come online may not, for a second."""
    connection = connect(primary)
    wait_for(lambda: connection.publish("set-up", "") >= 0 and _online(connection) == count)
    wait_for(
        lambda: connection.eval("redis.call('publish', 'x', '')", 0) or connection.wait(count, 100) == count
    )


def _online(connection):
    info = connection.info("replication")
    return sum(isinstance(value, dict) and value.get("state") == "online" for value in info.values())


class Deployment(contextlib.ExitStack):
    tuning = QUICK_SYNC

    def __init__(self, *args, **options):
        super().__init__()
        self.servers = []
        try:
            self.build(*args, **options)
        except BaseException:
            self.close()
            raise

    def launch(self, *arguments):
        return self.enter_context(Server(*arguments))

    def start(self, *arguments):
        self.servers.append(self.launch(*arguments, *self.tuning))
        return self.servers[-1]


class Replicated(Deployment):
    def build(self, replicas=1):
        self.primary = self.start()
        self.replicas = [self.start("--replicaof", "127.0.0.1", self.primary.port) for _ in range(replicas)]
        self.url = self.primary.url
        await_replicas(self.primary, replicas)


class Sentinel(Replicated):
    def build(self, replicas=1, sentinels=3, down_after_ms=1000):
        super().build(replicas)
        self.sentinels = [self.launch("--sentinel") for _ in range(sentinels)]
        for sentinel in self.sentinels:
            command = connect(sentinel).execute_command
            command("SENTINEL", "MONITOR", "main", "127.0.0.1", self.primary.port, sentinels // 2 + 1)
            command(
                "SENTINEL", "SET", "main", "down-after-milliseconds", down_after_ms, "failover-timeout", 3000
            )
        self.url = f"redis+sentinel://{','.join(f'127.0.0.1:{each.port}' for each in self.sentinels)}/main"
        for sentinel in map(connect, self.sentinels):
            wait_for(lambda s=sentinel: s.sentinel_master("main")["num-other-sentinels"] == sentinels - 1)
            wait_for(
                lambda s=sentinel: sum(r["flags"] == "slave" for r in s.sentinel_slaves("main")) == replicas
            )

    def leader(self):
        port = connect(self.sentinels[0]).sentinel_master("main")["port"]
        return next(server for server in self.servers if server.port == port)

    def fail_over(self):
        wait_for(lambda: connect(self.sentinels[0]).execute_command("SENTINEL", "FAILOVER", "main"))


class Cluster(Deployment):
    def build(self, shards=3, replicas=0, node_timeout_ms=1500):
        for _ in range(shards * (1 + replicas)):
            self._start_node(node_timeout_ms)
        self.url = self.servers[0].url
        nodes = [connect(server) for server in self.servers]
        for index, node in enumerate(nodes):
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < shards:
                node.execute_command(
                    "CLUSTER", "ADDSLOTS", *range(16384 * index // shards, 16384 * (index + 1) // shards)
                )
        for index, node in enumerate(nodes):
            for other in self.servers[:index]:
                node.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port)
        for index, node in enumerate(nodes[shards:]):
            leader = self.id_of(self.servers[index % shards])
            wait_for(lambda n=node, leader=leader: n.execute_command("CLUSTER", "REPLICATE", leader))
        for server in self.servers[:shards]:
            await_replicas(server, replicas)
        for node in nodes:
            wait_for(lambda n=node: b"cluster_slots_ok:16384" in n.execute_command("CLUSTER", "INFO"))
            wait_for(lambda n=node: b"cluster_state:ok" in n.execute_command("CLUSTER", "INFO"))
            wait_for(
                lambda n=node: n.execute_command("CLUSTER", "NODES").count(b"slave") == shards * replicas
            )

    def _start_node(self, node_timeout_ms):
        return self.start_with_bus(
            *("--cluster-enabled", "yes", "--cluster-node-timeout", node_timeout_ms),
            *("--cluster-require-full-coverage", "no", "--cluster-replica-validity-factor", 0),
            *("--cluster-migration-barrier", 99),
        )

    def start_with_bus(self, *arguments):
        # The bus listens 10,000 above the client port, and Redis 6.2 cannot be told otherwise.
        for _ in range(20):
            with contextlib.suppress(ChildProcessError):
                return self.start(*arguments)
        raise ChildProcessError("no port with a free bus port")

    @staticmethod
    def id_of(server):
        return connect(server).execute_command("CLUSTER", "MYID")

    def owner(self, key, asked=None):
        slot = slot_of(key.encode())
        ranges = connect(asked or self.servers[0]).execute_command("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def primaries(self):
        return [server for server in self.servers if connect(server).info("replication")["role"] == "master"]

    @contextlib.contextmanager
    def migrating(self, key):
        """Moves a key's slot to another shard. Yields a function that moves the slot's keys so far."""
        slot, source = slot_of(key.encode()), self.owner(key)
        target = next(server for server in self.primaries() if server is not source)
        old, new = connect(source).execute_command, connect(target).execute_command

        def move_keys():
            while keys := old("CLUSTER", "GETKEYSINSLOT", slot, 100):
                old("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "REPLACE", "KEYS", *keys)

        new("CLUSTER", "SETSLOT", slot, "IMPORTING", self.id_of(source))
        old("CLUSTER", "SETSLOT", slot, "MIGRATING", self.id_of(target))
        yield move_keys
        move_keys()
        for server in dict.fromkeys([target, source, *self.primaries()]):
            connect(server).execute_command("CLUSTER", "SETSLOT", slot, "NODE", self.id_of(target))


class Independent(Deployment):
    def build(self, count=5):
        self.urls = [self.start().url for _ in range(count)]
