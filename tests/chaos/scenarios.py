"""The deployments under test: which faults each can suffer, and how it is brought back to health."""

import collections
import contextlib
import time

from redislock.transport.trust.judge import LOOK_EVERY

from ..support import deployments
from ..support.deployments import await_replicas, connect, wait_for
from ..support.proxy import Proxy
from . import faults
from .workload import BUSY, CACHED, LASTING, SLOW, STYLES

COMMON = (*faults.OF_WORKERS, *faults.OF_ANY_SERVER, *faults.OF_REDISLOCK)


class Scenario(contextlib.ExitStack):
    paces = (BUSY, SLOW, CACHED)
    styles = tuple(STYLES)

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

    def settle(self):
        """Waits until the servers are fit for the next fault."""


class Lone(Scenario):
    deck = (
        *COMMON,
        *faults.OF_LINKS,
        faults.delay_call,
        faults.force_release,
        faults.stop_server,
        faults.restart_empty,
    )

    def deploy(self):
        return deployments.Replicated(0)


class Replicated(Scenario):
    deck = (*COMMON, *faults.OF_LINKS, faults.force_release, faults.stop_replica, faults.restart_replica)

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
    """Every primary has one replica."""

    paces = (*Scenario.paces, LASTING)
    _settled_on = None

    def shard_of(self, name):
        primary = self.primary_of(name)
        servers = self.deployment.servers
        return primary, next(each for each in servers if replication(each).get("master_port") == primary.port)

    def settle(self):
        wait_for(self.agrees, within=60)
        for primary in self.primaries():
            await_replicas(primary, 1)
        if self._settled_on != self.primaries():
            # Until a client has looked again, it takes a new primary for one that has no replica.
            time.sleep(LOOK_EVERY)
            self._settled_on = self.primaries()


class Sentinel(FailsOver):
    deck = (*COMMON, *faults.FAILOVERS, faults.force_release)

    def deploy(self):
        return deployments.Sentinel(replicas=1)

    def primaries(self):
        return [self.deployment.leader()]

    def primary_of(self, _name):
        return self.deployment.leader()

    def has_promoted(self, replica):
        return all(view["port"] == replica.port for view in self._views())

    def command_failover(self, _replica, _force):
        if not any("failover_in_progress" in view["flags"] for view in self._views()):
            connect(self.deployment.sentinels[0]).execute_command("SENTINEL", "FAILOVER", "main")

    def restart_as_replica(self, server, primary):
        server.arguments = [*map(str, deployments.QUICK_SYNC), "--replicaof", "127.0.0.1", str(primary.port)]
        server.start()

    def _views(self):
        return [connect(sentinel).sentinel_master("main") for sentinel in self.deployment.sentinels]

    def agrees(self):
        leader = self.deployment.leader()
        if any(view["port"] != leader.port or view["flags"] != "master" for view in self._views()):
            return False
        (follower,) = (server for server in self.deployment.servers if server is not leader)
        if replication(follower)["role"] == "master":
            # What Sentinel does to a deposed primary, only some 10 s sooner.
            connect(follower).replicaof("127.0.0.1", leader.port)
            connect(follower).client_kill_filter(_type="normal")
            connect(follower).client_kill_filter(_type="pubsub")
        seen = [connect(sentinel).sentinel_slaves("main") for sentinel in self.deployment.sentinels]
        return all([replica["flags"] for replica in replicas] == ["slave"] for replicas in seen)


class Cluster(FailsOver):
    deck = (*COMMON, *faults.FAILOVERS, faults.force_release, faults.migrate_slot, faults.migrate_slot)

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

    def restart_as_replica(self, server, _primary):
        server.start()  # the others tell it that it has been replaced

    def agrees(self):
        nodes = [connect(server).execute_command for server in self.deployment.servers]
        views = [node("CLUSTER", "NODES") for node in nodes]
        maps = {tuple(sorted((*row[:2], row[2][1]) for row in node("CLUSTER", "SLOTS"))) for node in nodes}
        return len(maps) == 1 and all(view.count(b"slave") == 3 and b"fail" not in view for view in views)


# The quickest comes last, because the last one runs until there have been enough grants.
SCENARIOS = {kind.__name__.lower(): kind for kind in (Quorum, Sentinel, Cluster, Replicated, Lone)}
