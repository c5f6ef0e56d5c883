"""The deployments under test: which faults each can suffer, and how it is brought back to health."""

import collections
import contextlib
import time

from redislock.transport.trust.judge import LOOK_EVERY

from ..support import deployments, separable
from ..support.deployments import await_replicas, connect, wait_for
from ..support.proxy import Proxy
from . import faults, server_faults
from .workload import BUSY, CACHED, JOBS, LASTING, NESTED, SLOW, STANDBY, STYLES

COMMON = (*faults.OF_WORKERS, *faults.OF_ANY_SERVER, *faults.OF_REDISLOCK)


class Scenario(contextlib.ExitStack):
    paces = (BUSY, SLOW, CACHED, STANDBY, NESTED, JOBS)
    styles = tuple(STYLES)
    is_separable = False  # by a partition, which needs a network namespace
    is_slow = False  # so it goes through its faults only once

    def __enter__(self):
        self.deployment = self.enter_context(self.deploy())
        self.proxies = []
        for server in self.primaries() if faults.silence_link in self.deck else ():
            proxy = Proxy(server.port)
            proxy.requests = collections.deque(maxlen=0)  # millions would pile up
            self.proxies.append(self.enter_context(contextlib.closing(proxy)))
        return self

    def urls(self, through_proxies=False):
        return [each.url for each in (through_proxies and self.proxies) or self.entrances()]

    def entrances(self):
        return [self.deployment]

    def primaries(self):
        return [self.deployment.primary]

    def primary_of(self, _name):
        return self.primaries()[0]

    def shard_of(self, name):
        primary, servers = self.primary_of(name), self.deployment.servers
        return primary, [each for each in servers if replication(each).get("master_port") == primary.port]

    def restart_as_replica(self, server, _primary):
        server.start()  # its arguments say whom to follow, or the rest of its cluster does

    def settle(self):
        """Waits until the servers are fit for the next fault."""


class Lone(Scenario):
    deck = (
        *COMMON,
        *faults.OF_LINKS,
        faults.delay_call,
        faults.force_release,
        faults.take_over,
        faults.stop_server,
        *server_faults.RESTARTS,
        *server_faults.EVICTIONS,
    )

    def deploy(self):
        return deployments.Replicated(0)


class Replicated(Scenario):
    deck = (
        *COMMON,
        *faults.OF_LINKS,
        faults.force_release,
        faults.take_over,
        faults.stop_replica,
        faults.restart_replica,
        server_faults.load_replica,
        *server_faults.EVICTIONS,
    )

    def deploy(self):
        return deployments.Replicated(1)

    def settle(self):
        await_replicas(self.deployment.primary, 1)


class Quorum(Scenario):
    deck = (*COMMON, *faults.OF_LINKS, faults.stop_server, faults.restart_minority)
    paces = (BUSY, SLOW)
    styles = ("exclusive", "reentrant")

    def deploy(self):
        return deployments.Independent(5)

    def primaries(self):
        return self.deployment.servers

    entrances = primaries


def replication(server):
    return connect(server).info("replication")


class FailsOver(Scenario):
    paces = (*Scenario.paces, LASTING)
    replicas = 1  # of each primary
    _settled_on = None

    def settle(self):
        wait_for(self.agrees, within=120)
        for primary in self.primaries():
            await_replicas(primary, self.replicas)
        if self._settled_on != self.primaries():
            # Until a client has looked again, it takes a new primary for one that has no replica.
            time.sleep(LOOK_EVERY)
            self._settled_on = self.primaries()


class Sentinel(FailsOver):
    deck = (*COMMON, *faults.FAILOVERS, faults.force_release, faults.take_over)

    def deploy(self):
        return deployments.Sentinel(replicas=1)

    def primaries(self):
        return [self.deployment.leader()]

    def has_promoted(self, replica):
        return all(view["port"] == replica.port for view in self._views())

    def command_failover(self, _replica, _force):
        if not any("failover_in_progress" in view["flags"] for view in self._views()):
            connect(self.deployment.sentinels[0]).execute_command("SENTINEL", "FAILOVER", "main")

    def restart_as_replica(self, server, primary):
        server.arguments = [
            *server.arguments,
            "--replicaof",
            "127.0.0.1",
            str(primary.port),
        ]  # the last counts
        server.start()

    def _views(self):
        return [connect(sentinel).sentinel_master("main") for sentinel in self.deployment.sentinels]

    def agrees(self):
        leader = self.deployment.leader()
        if any(view["port"] != leader.port or view["flags"] != "master" for view in self._views()):
            return False
        for follower in (server for server in self.deployment.servers if server is not leader):
            if replication(follower).get("master_port") != leader.port:
                # What Sentinel does to a deposed primary and its replicas, only some 10 s sooner.
                connect(follower).replicaof("127.0.0.1", leader.port)
                connect(follower).client_kill_filter(_type="normal")
                connect(follower).client_kill_filter(_type="pubsub")
        seen = [connect(sentinel).sentinel_slaves("main") for sentinel in self.deployment.sentinels]
        return all([each["flags"] for each in replicas] == ["slave"] * self.replicas for replicas in seen)


class Cluster(FailsOver):
    deck = (
        *COMMON,
        *faults.FAILOVERS,
        faults.force_release,
        faults.take_over,
        faults.migrate_slot,
        faults.migrate_slot,
    )

    def deploy(self):
        return deployments.Cluster(replicas=1)

    def primaries(self):
        return self.deployment.primaries()

    def primary_of(self, name):
        return self.deployment.owner(name)

    def has_promoted(self, replica):
        return replication(replica)["role"] == "master"

    def command_failover(self, replica, force):
        connect(replica).execute_command("CLUSTER", "FAILOVER", *["FORCE"] * force)

    def _mend_chains(self):
        """After a partition, Redis can leave a replica following a primary that is now a replica too."""
        by_port = {server.port: server for server in self.deployment.servers}
        follows = {server: by_port.get(replication(server).get("master_port")) for server in by_port.values()}
        for server, leader in follows.items():
            if leader and follows[leader]:
                connect(server).execute_command(
                    "CLUSTER", "REPLICATE", self.deployment.id_of(follows[leader])
                )
        return any(leader and follows[leader] for leader in follows.values())

    def agrees(self):
        nodes = [connect(server).execute_command for server in self.deployment.servers]
        views = [node("CLUSTER", "NODES") for node in nodes]
        maps = {tuple(sorted((*row[:2], row[2][1]) for row in node("CLUSTER", "SLOTS"))) for node in nodes}
        healthy = all(view.count(b"slave") == 3 * self.replicas and b"fail" not in view for view in views)
        return len(maps) == 1 and healthy and not self._mend_chains()


OF_TWO_REPLICAS = (
    *server_faults.PARTITIONS,
    *server_faults.OF_ONE_REPLICA,
    *faults.FAILOVERS,
    *faults.OF_WORKERS,
    *faults.OF_ANY_SERVER,
    faults.force_release,
    server_faults.evict_volatile_lru,
)


class SentinelOfTwo(Sentinel):
    deck, replicas, is_separable, failover_takes = OF_TWO_REPLICAS, 2, True, 2.5

    def deploy(self):
        return separable.Sentinel(replicas=2)


class ClusterOfTwo(Cluster):
    deck, replicas, is_separable, failover_takes = OF_TWO_REPLICAS, 2, True, 3.5

    def deploy(self):
        return separable.Cluster(replicas=2)


class UntunedCluster(separable.Cluster):
    tuning = ()

    def _start_node(self, _node_timeout_ms):
        # Each shard keeps its own replicas, so that a partition always finds two.
        self.start_with_bus("--cluster-enabled", "yes", "--cluster-migration-barrier", 99)


class Defaults(ClusterOfTwo):
    """A primary that is cut off goes on taking writes for 15 s."""

    deck = (
        server_faults.partition_with_workers,
        server_faults.partition_of_servers,
        server_faults.freeze_replica,
        server_faults.load_replica,
        faults.failover_by_crash,
    )
    is_slow = True

    def deploy(self):
        return UntunedCluster(replicas=2)


# The longest come first. The quickest comes last, because the last runs until there have been enough grants.
SCENARIOS = {
    "cluster-2": ClusterOfTwo,
    "sentinel-2": SentinelOfTwo,
    "defaults": Defaults,
    "sentinel": Sentinel,
    "cluster": Cluster,
    "quorum": Quorum,
    "replicated": Replicated,
    "lone": Lone,
}
