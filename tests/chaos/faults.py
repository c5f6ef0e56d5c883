"""The faults. Each takes the run and a seeded `Random`, does its harm, and heals it before it returns.

The sleeps here are how long a fault lasts.
"""

import collections
import contextlib
import os
import signal
import time

from redislock import Client, LockTimeout, LockUnavailable
from redislock.locks import scripts
from redislock.transport.trust.inquiries import FAILOVER_PAUSE

from ..support.deployments import connect
from ..support.proxy import Gateway
from .fleet import PROXIED, actors_of
from .history import HOLDING, WAITING
from .interrupted import MARK
from .workload import KEPT, LASTING, SLOW, TTL, names_of

KEPT_TTL = 4.0
SLOW_LINK_TTL = 9.0  # leaves a renewal time to fail, connect and be sent again
STALL = 0.5
COUNTS = ("failovers", "partitions", "restarts", "evictions")  # a run can be given a minimum of each


def counts_as(count):
    def mark(fault):
        fault.count = count
        return fault

    return mark


def count_of(fault):
    return getattr(fault, "count", None)


@contextlib.contextmanager
def frozen(*processes):
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)


def a_while(random):
    """Either side of a ttl: a lease should outlive the one, and be lost in the other."""
    return random.choice([random.uniform(0.1, 0.5), random.uniform(1.1, 1.5)]) * TTL


@contextlib.contextmanager
def keeping(run, workers, ttl, prefix=KEPT):
    """Each holds a lease throughout. Yields their names. The checker allows no `KEPT` one to be lost."""
    yield run.order(workers, "keep", ttl, prefix)
    run.order(workers, "let_go")


# Workers


def _freeze_one(run, random, state, style=None, among=None):
    """A stopped worker, whose history shows that it was stopped in this state."""

    def is_in_state(worker):
        slow = [actor for actor, pace in worker.actors.items() if pace == SLOW.label]
        run.history.catch_up(slow)
        latest = filter(None, map(run.history.latest_by_actor.get, slow))
        return any(each.state == state and style in (None, each.style) for each in latest)

    def attempt():
        worker, until = random.choice(among or run.fleet.workers), time.monotonic() + 0.5
        while not is_in_state(worker):  # a blind stop would miss a short hold in a rare style
            if time.monotonic() > until:
                return None
            time.sleep(0.002)
        worker.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return worker if is_in_state(worker) else worker.send_signal(signal.SIGCONT)

    return run.expect(attempt, f"a worker that is {state}")


def _kill(run, random, state):
    worker = _freeze_one(run, random, state)
    run.fleet.kill(worker)
    run.fleet.start(worker.seat)


def _stop(run, random, state, duration):
    worker = _freeze_one(run, random, state)
    time.sleep(duration)
    worker.send_signal(signal.SIGCONT)


def kill_holder(run, random):
    _kill(run, random, HOLDING)


def kill_waiter(run, random):
    _kill(run, random, WAITING)


def stop_holder(run, random):
    _stop(run, random, HOLDING, random.uniform(1.2, 1.8) * TTL)


def stop_waiter(run, random):
    _stop(run, random, WAITING, a_while(random))


def take_over(run, random):
    """A holder with a ttl of 15 s is stopped, and must keep its lock. Then it is killed, and must not."""
    worker = random.choice(run.fleet.workers)
    run.order([worker], "hold_until_killed", name := f"taken-over-{worker.label}", TTL)
    with Client(run.scenario.urls()[0], ttl=2 * TTL) as client:
        lock = client.lock(name, takeover=TTL)
        with frozen(worker), contextlib.suppress(LockTimeout), lock.acquire(1.5 * TTL):
            run.verdict.fail("two holders", f"{name} was taken from a holder that was only stopped")
        run.fleet.kill(worker)
        lock.acquire(7).release()  # its ttl has more left than that
    run.fleet.start(worker.seat)


def force_release(run, random):
    def attempt():
        name = random.choice(names_of(SLOW, run.styles))
        with contextlib.suppress(LockUnavailable):
            for holder in info.holders if (info := client.inspect(name)) else ():
                sent = time.monotonic()
                run.excuses.forced[name, holder.fence] = sent  # it stands if the outcome is unknown
                if client.force_release(name, holder.token):
                    return True
                del run.excuses.forced[name, holder.fence]
        return False

    with Client(run.scenario.urls()[0]) as client:
        run.expect(attempt, "a holder to force out")


def raise_in_handlers(run, random):
    """Afterwards nothing that the interrupted threads had may go on being renewed."""

    def left():
        held = [info for client in clients for info in client.list()]
        labelled = [info for info in held if any(holder.label == MARK for holder in info.holders)]
        return [*(info.name for info in labelled), *(key for key in run.leftovers() if MARK in key)]

    workers = [worker for worker in run.fleet.workers if not worker.is_async]
    run.outcome.figures["signals"] += sum(run.order(workers, "suffer_signals", 3 * TTL, random.random()))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(url)) for url in run.scenario.urls()]
        run.await_none_left(left, TTL)


def _fork(run, random, with_hooks):
    """A sync and an async worker fork in the midst of their work, and each child works too for a while."""
    kinds = [[each for each in run.fleet.workers if each.is_async == kind] for kind in (False, True)]
    parents, actors = [random.choice(workers) for workers in kinds], []
    with keeping(run, parents, KEPT_TTL):
        for parent in parents:
            label = run.fleet.new_label(parent.seat)
            actors += (paces := actors_of(label, run.paces))
            run.order([parent], "fork", with_hooks, label, paces)
        time.sleep(1.5 * TTL)
        run.await_grants(actors, time.monotonic())
        run.order(parents, "reap")


def fork_with_hooks(run, random):
    _fork(run, random, with_hooks=True)


def fork_without_hooks(run, random):
    _fork(run, random, with_hooks=False)


# The network


def _some_proxies(run, random):
    proxies = run.scenario.proxies
    return random.sample(proxies, random.randint(1, len(proxies)))


def drop_replies(run, random):
    proxies = _some_proxies(run, random)
    for _ in range(20):
        script = random.choice([scripts.ACQUIRE, scripts.RELEASE, scripts.EXTEND, scripts.CALL])
        for proxy in proxies:
            proxy.lose_reply_to(script.sha)
        time.sleep(0.03)
    for proxy in proxies:
        proxy.lose_reply_to(None)


def delay_replies(run, random):
    proxies = _some_proxies(run, random)
    for proxy in proxies:
        proxy.delay = random.uniform(0.02, 0.4) * TTL
    time.sleep(TTL)
    for proxy in proxies:
        proxy.delay = 0


def silence_link(run, random):
    """What was kept back arrives afterwards, late."""
    proxies = _some_proxies(run, random)
    ways = random.choice([(), (), ("requests",), ("replies",), ("pushes",)])
    for proxy in proxies:
        proxy.hold(*ways)
    time.sleep(a_while(random))
    for proxy in proxies:
        proxy.resume()


def delay_call(run, random):
    """A holder's `lease.call` reaches Redis after its lease has ended and others have had the lock."""
    (proxy,) = run.scenario.proxies
    worker = _freeze_one(
        run, random, HOLDING, "call", [each for each in run.fleet.workers if each.is_proxied]
    )
    proxy.hold()
    worker.send_signal(signal.SIGCONT)
    time.sleep(2 * TTL)
    proxy.resume()


@contextlib.contextmanager
def _behind_proxies(run):
    """Workers, and the proxies that all their traffic takes. Where there are none, two join for a while."""
    if run.scenario.proxies:
        yield [worker for worker in run.fleet.workers if worker.is_proxied], run.scenario.proxies
        return
    with contextlib.closing(Gateway(run.scenario.deployment)) as gateway:
        for proxy in gateway.proxies.values():
            proxy.requests = collections.deque(maxlen=0)
        guests = [run.fleet.start(seat, [gateway.url]) for seat in PROXIED]
        run.await_grants([actor for guest in guests for actor in guest.actors], time.monotonic())
        ways_in = [gateway.proxies[server] for server in run.scenario.primaries()]
        run.expect(
            lambda: all(proxy.connections for proxy in ways_in), "traffic through each primary's proxy"
        )
        yield guests, gateway.proxies.values()
        run.dismiss(guests)


def slow_link(run, random):
    """It lasts a whole ttl, so a lease that is still held has been renewed over it."""
    round_trip = random.uniform(1.1, 1.3)
    with _behind_proxies(run) as (workers, proxies), keeping(run, workers, SLOW_LINK_TTL):
        for proxy in proxies:
            proxy.round_trip = round_trip
        time.sleep(SLOW_LINK_TTL)
        for proxy in proxies:
            proxy.round_trip = 0


def _make_them_want_connections(servers):
    """A stall too short for a failover, in which requests with a short ttl give up on their connections."""
    with frozen(*servers):
        time.sleep(STALL)
    time.sleep(KEPT_TTL - STALL)


def refuse_at_proxy(run, random):
    way = random.choice(["refusing", "ignoring"])
    with _behind_proxies(run) as (workers, proxies), keeping(run, workers, KEPT_TTL):
        for proxy in proxies:
            setattr(proxy, way, True)
        _make_them_want_connections(run.scenario.primaries())
        for proxy in proxies:
            proxy.resume()


def reach_maxclients(run, _random):
    """A slot that a client gives up is gone, as when other programs are trying for one."""
    servers = run.scenario.primaries()
    dbs = [connect(server) for server in servers]
    limits = [db.config_get("maxclients")["maxclients"] for db in dbs]
    with keeping(run, run.fleet.workers, KEPT_TTL):
        for db in dbs:
            db.config_set("maxclients", 1)
        _make_them_want_connections(servers)
        for db, limit in zip(dbs, limits, strict=True):
            db.config_set("maxclients", limit)


def cut_connections(run, random):
    kinds = random.choice([["normal"], ["pubsub"], ["normal", "pubsub"]])
    for server in run.primaries:
        for kind in kinds:
            connect(server).client_kill_filter(_type=kind)


# Servers


def flush_scripts(run, _random):
    for server in run.primaries:
        connect(server).script_flush()


def stop_server(run, random):
    with frozen(random.choice(run.scenario.primaries())):
        time.sleep(a_while(random))


def stop_replica(run, random):
    with frozen(*run.scenario.deployment.replicas):
        time.sleep(a_while(random))


def restart_replica(run, random):
    (replica,) = run.scenario.deployment.replicas
    replica.kill()
    time.sleep(random.choice([0, FAILOVER_PAUSE + 0.5]))
    replica.start()


def restart_minority(run, random):
    """They stay down for a ttl, as Redlock demands of a node that has forgotten its locks."""
    servers = random.sample(run.scenario.primaries(), random.randint(1, 2))
    for server in servers:
        server.kill()
    time.sleep(TTL)
    for server in servers:
        server.start()


def migrate_slot(run, random):
    key = f"lock:{random.choice(run.names)}"
    with run.scenario.deployment.migrating(key) as move_keys:
        time.sleep(a_while(random) / 2)
        move_keys()
        time.sleep(a_while(random) / 2)


# Failovers

# More than the sockets to a stopped replica can buffer, so that what follows never leaves the primary.
# Doubling makes it in a few milliseconds, where `string.rep` takes longer than the crash can wait.
_CLOG = """
local clog = 'x'
for _ = 1, 24 do clog = clog .. clog end
redis.call('SET', KEYS[1], clog)
redis.call('DEL', KEYS[1])
"""


_LONGEST_LAG = 0.7  # clients wait a little longer than this for a replica, and then leave it behind
_REJOINS_WITHIN = 2.0


def await_catching_up(run):
    """Until the replicas have every write, and the clients have had time to see that."""
    run.scenario.settle()
    time.sleep(_REJOINS_WITHIN)


def shard(run, random):
    name = random.choice(names_of(LASTING, run.styles))
    return name, *run.scenario.shard_of(name)


@counts_as("failovers")
def failover_by_crash(run, random):
    """The replicas are behind when the primary dies, so each write that they have not confirmed is lost."""
    name, primary, replicas = shard(run, random)

    def crash(clog):
        db, began = connect(primary, socket_timeout=60), time.monotonic()
        with frozen(*replicas):
            if clog:
                db.eval(_CLOG, 1, f"clog:{name}")
            time.sleep(max(0, began + 0.35 - time.monotonic()))
            os.kill(primary.pid, signal.SIGSTOP)
            if time.monotonic() < began + _LONGEST_LAG:
                primary.kill()
                return True
            os.kill(primary.pid, signal.SIGCONT)
        await_catching_up(run)  # a busy machine made us late, so clients may have gone on without them
        return False

    if not crash(clog=True):  # the clog is what takes the time
        run.outcome.figures["crashes without a clog"] += 1
        run.expect(lambda: crash(clog=False), "a crash in good time")
    run.scenario.restart_as_replica(primary, run.await_promotion(replicas))


@counts_as("failovers")
def failover_by_freeze(run, random):
    """The old primary wakes up believing that it still leads, with requests in its sockets."""
    _, primary, replicas = shard(run, random)
    with frozen(primary):
        run.await_promotion(replicas)
    time.sleep(0.5)


@counts_as("failovers")
def failover_by_command(run, random):
    """A new worker finds the new primary while the others are still connected to the old one."""
    _, _, replicas = shard(run, random)
    force = random.random() < 0.5
    run.await_promotion(replicas, urge=lambda: run.scenario.command_failover(replicas[0], force))
    promoted, leaver = time.monotonic(), random.choice(run.fleet.workers)
    newcomer = run.fleet.start(leaver.seat)
    run.await_grants(newcomer.actors, promoted)
    time.sleep(max(TTL, promoted + FAILOVER_PAUSE + 0.5 - time.monotonic()))
    run.scenario.settle()
    run.dismiss([leaver])


OF_WORKERS = (kill_holder, kill_waiter, stop_holder, stop_waiter)
OF_LINKS = (drop_replies, delay_replies, silence_link)
OF_ANY_SERVER = (cut_connections, flush_scripts)
OF_REDISLOCK = (  # in every scenario; redis-py's lock promises nothing about them
    raise_in_handlers,
    fork_with_hooks,
    fork_without_hooks,
    slow_link,
    refuse_at_proxy,
    reach_maxclients,
)
FAILOVERS = (failover_by_crash, failover_by_freeze, failover_by_command)
