"""The commands on Sentinel, Cluster and a quorum."""

import redislock

from ..support.deployments import Cluster, Independent, Sentinel, connect


def checked(done, check):
    return {record["server"]: record["level"] for record in done.records if record["check"] == check}


def address(server):
    return f"127.0.0.1:{server.port}"


def test_sentinel(cli):
    with Sentinel(sentinels=1, down_after_ms=30_000) as sentinel, redislock.Client(sentinel.url) as client:
        client.lock("job").acquire()
        assert cli("run", "-n", "job", "--url", sentinel.url, "--", "true").status == 75
        assert cli("force-release", "job", "--yes", "--url", sentinel.url).status == 0
        assert "force-release  job" in cli("history", "--url", sentinel.url).out
        done = cli("doctor", "--json", "--url", sentinel.url)
        assert checked(done, "replicas") == checked(done, "locking") == {address(sentinel.primary): "ok"}


def test_cluster(cli):
    with Cluster(node_timeout_ms=30_000) as cluster, redislock.Client(cluster.url) as client:
        names = {f"job:{number}" for number in range(20)}
        for name in names:
            client.lock(name).acquire()
        assert "list 'job*'" in cli("list", "job", "--url", cluster.url).err
        assert "--prefix lock: job:7" in cli("inspect", "job:7", "--prefix", "app:", "--url", cluster.url).err
        assert {record["name"] for record in cli("list", "--json", "--url", cluster.url).records} == names
        assert cli("force-release", "--pattern", "*", "--yes", "--url", cluster.url).status == 0
        assert list(client.list()) == []
        assert {each.name for each in client.history() if each.kind == "force-release"} == names

        last = connect(cluster.servers[-1])
        last.config_set("maxmemory", "100mb")
        last.config_set("maxmemory-policy", "allkeys-lru")
        done = cli("doctor", "--json", "--url", cluster.url)
        assert done.status == 1
        assert checked(done, "locking") == dict.fromkeys(map(address, cluster.servers), "ok")
        assert checked(done, "eviction")[address(cluster.servers[-1])] == "risk"
        tagged = cli("doctor", "--json", "--url", cluster.url, "--prefix", "{app}:")
        assert checked(tagged, "locking") == {address(cluster.owner("app")): "ok"}


def test_quorum(cli):
    with Independent(3) as nodes, redislock.QuorumClient(nodes.urls, acknowledge_risks=True) as client:
        quorum = ["--quorum", *(f"--url={url}" for url in nodes.urls)]
        lease = client.lock("job", ttl=300).acquire()
        done = cli("doctor", "--json", *quorum)
        assert (done.status, done.err) == (0, "")
        assert checked(done, "locking") == dict.fromkeys(map(address, nodes.servers), "ok")

        nodes.servers[0].kill()
        done = cli("doctor", "--json", *quorum)
        assert (done.status, checked(done, "connection")) == (1, {address(nodes.servers[0]): "unknown"})
        assert [record["holders"][0]["token"] for record in cli("list", "--json", *quorum).records] == [
            lease.token
        ]
        assert cli("force-release", "job", "--yes", *quorum).status == 0
        assert cli("inspect", "job", *quorum).out == "job is free\n"
        assert "force-release" in [record["kind"] for record in cli("history", "--json", *quorum).records]

        nodes.servers[1].kill()
        for command in ("list", "inspect job", "force-release job --yes", "watch", "history", "doctor"):
            done = cli(*command.split(), *quorum)
            assert "unknown" in done.complaint(69)
            assert "is free" not in done.out
