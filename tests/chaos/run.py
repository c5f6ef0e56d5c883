"""One scenario from start to verdict: faults one after another, with progress demanded after each."""

import contextlib
import gc
import itertools
import shutil
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import redis

from redislock.testing import Server

from ..support.deployments import connect, leftovers
from . import checker, jobs
from .database import Database
from .faults import OF_REDISLOCK, count_of, take_over
from .fleet import Fleet
from .history import BROKEN, HOLDING, LAPSED, History
from .scenarios import SCENARIOS
from .workload import BUSY, JOBS, SLOW, call_log, names_of

PATIENCE = 30.0  # for anything that must happen; far above the longest ttl, for the sake of a busy machine
URGE_EVERY = 5.0  # Redis Cluster gives up a commanded failover after this long
CALM = 15.0  # between faults once only grants are lacking, since few are made during a fault
ENDINGS = {HOLDING: "leases killed", LAPSED: "leases that ran out", BROKEN: "leases lost early"}


@dataclass
class Plan:
    """A run goes once through its faults, and on until it has reached every minimum."""

    scenario: str
    seed: int = 1
    only: tuple = ()  # the names of the faults to use; by default all that the scenario has
    library: str = "redislock"
    replicas: int | str = "auto"
    think: float = 0.0
    duration: float = 0.0
    grants: int = 0
    faults: int = 0
    counts: Counter = field(default_factory=Counter)  # failovers, partitions, restarts and evictions
    time_limit: float = 1800.0
    keep_in: Path | None = None  # where the history goes; by default among the temporary files

    @property
    def deck(self):
        deck = [each for each in SCENARIOS[self.scenario].deck if not self.only or each.__name__ in self.only]
        deck = [each for each in deck if self.library == "redislock" or each is not take_over]
        return [each for each in deck if self.library != "redis-py" or each not in OF_REDISLOCK]

    def schedule(self):
        """Each fault with its own source of chance, so that no timing can change the next one."""
        for lap in itertools.count():
            order = Random(f"{self.seed} {self.scenario} {lap}")
            for fault in order.sample(self.deck, len(self.deck)):
                yield fault, Random(order.random())


@dataclass
class Outcome:
    verdict: checker.Verdict = field(default_factory=checker.Verdict)
    faults: Counter = field(default_factory=Counter)
    grants: Counter = field(default_factory=Counter)  # by style
    counts: Counter = field(default_factory=Counter)
    figures: Counter = field(default_factory=Counter)
    seconds: float = 0.0
    slowest_recovery: float = 0.0
    kept: Path | None = None  # the history of a run that failed


class Stuck(Exception):
    pass


def run(plan, say=lambda _line: None, tally=lambda grants: grants):
    """`tally` is told the grants so far, and returns the number that counts towards the minimum."""
    folder, began = Path(tempfile.mkdtemp(prefix="redislock-chaos-", dir=plan.keep_in)), time.monotonic()
    with contextlib.ExitStack() as stack:
        scenario = stack.enter_context(SCENARIOS[plan.scenario]())
        server = stack.enter_context(Server("--appendonly", "no"))
        current = stack.enter_context(contextlib.closing(Run(plan, scenario, server.url, folder, say, tally)))
        outcome = current.perform()
        for each in scenario.deployment.servers:
            shutil.copy(each.directory / "server.log", folder / f"{each.port}.log")
    outcome.seconds = time.monotonic() - began
    if outcome.verdict.violations:
        outcome.kept = folder
    else:
        shutil.rmtree(folder)
    return outcome


class Run:
    def __init__(self, plan, scenario, database_url, folder, say, tally):
        self.plan, self.scenario, self.say, self.tally = plan, scenario, say, tally
        self.paces, self.styles = scenario.paces, scenario.styles
        if plan.library == "redis-py":
            self.paces, self.styles = (BUSY, SLOW), ("exclusive", "fenced")
        if plan.library == "released":
            self.paces = tuple(pace for pace in self.paces if not pace.takeover and pace is not JOBS)
        self.names = [name for pace in self.paces if pace.mutexes for name in names_of(pace, self.styles)]
        self.database, self.history = Database(database_url), History(folder)
        self.outcome, self.excuses = Outcome(), checker.Excuses()
        self.verdict = self.outcome.verdict
        orders = {key: getattr(plan, key) for key in ("seed", "library", "replicas", "think")}
        orders["ttl"] = max(pace.ttl for pace in self.paces)  # an eviction stops grants for this long
        self.fleet = Fleet(
            scenario, self.paces, dict(orders, folder=str(folder), database=database_url, styles=self.styles)
        )

    def close(self):
        self.fleet.close()
        self.database.close()

    def perform(self):
        self.fleet.fill()
        try:
            self._inflict_faults()
            self._wind_down()
        except Stuck as stuck:
            self.verdict.fail("no progress", str(stuck))
        except Exception:  # the history so far is still worth judging, and so are the other scenarios
            self.verdict.fail("error in the schedule", traceback.format_exc())
        for complaint in self.fleet.complaints():
            checker.check_complaint(self.verdict, complaint)
        self.fleet.close()
        self._judge()
        return self.outcome

    def _inflict_faults(self):
        plan, outcome, began = self.plan, self.outcome, time.monotonic()
        self._recover()
        for fault, random in plan.schedule():
            elapsed = time.monotonic() - began
            grants, lacking = self.tally(len(self.history.leases)), plan.counts - outcome.counts
            if lacking and outcome.faults.total() >= len(plan.deck) and count_of(fault) not in lacking:
                continue
            has_enough_faults = not lacking and outcome.faults.total() >= max(plan.faults, len(plan.deck))
            if has_enough_faults and elapsed >= plan.duration:
                if grants >= plan.grants:
                    return
                time.sleep(CALM)
            if elapsed > plan.time_limit:
                raise Stuck("the minimum counts were not reached within the time limit")
            # The proxies run in this process, so a fault must find little to read or to collect.
            self.history.catch_up()
            gc.freeze()
            self.say(f"{time.monotonic():.3f} {plan.scenario}: {fault.__name__}")
            started = time.monotonic()
            fault(self, random)
            if count_of(fault) in ("restarts", "evictions"):
                self.excuses.data_lost.append((started, time.monotonic()))
            outcome.faults[fault.__name__] += 1
            outcome.counts.update(filter(None, [count_of(fault)]))
            outcome.slowest_recovery = max(outcome.slowest_recovery, self._recover())
            time.sleep(random.uniform(0, 0.2))

    def _recover(self):
        """Returns how long it took until every actor had been served, and every name granted."""
        healed = time.monotonic()
        self.scenario.settle()
        self.primaries = self.scenario.primaries()  # during a fault, the servers may not be able to say
        actors = [actor for worker in self.fleet.workers for actor in worker.actors]
        self.await_grants([*actors, *self.names], healed)
        return time.monotonic() - healed

    def _wind_down(self):
        self.order(self.fleet.workers, "wind_down")
        if JOBS in self.paces:
            jobs.drain(self)
        self.check_call_logs()
        self.await_none_left(self.leftovers, max(pace.ttl for pace in self.paces))

    def await_none_left(self, find, ttl):
        try:
            self.expect(lambda: not find(), "nothing to be left", within=2 * ttl + 5)
        except Stuck:
            self.verdict.fail("left behind", find())

    def leftovers(self):
        """Keys other than the workload's own data."""
        keys = [key.decode() for server in self.scenario.primaries() for key in leftovers(connect(server))]
        keys = [key for key in keys if not key.endswith(("}server", "}run"))]  # records of a restart
        keys = [key for key in keys if not jobs.may_stay(key, self.excuses)]
        keys = [key for key in keys if not any(part in key for part in ("}value:", "}stamps:", "}tag:"))]
        return [key for key in keys if not key.startswith(call_log(""))]

    def _judge(self):
        history, figures, counters = self.history, self.outcome.figures, self.database.counters()
        history.catch_up()
        jobs.excuse_leases(self.verdict, history.leases, self.excuses)
        checker.check_history(self.verdict, history.leases, history.cache_uses, self.excuses)
        checker.check_counters(self.verdict, counters)
        self.outcome.grants.update(lease.style for lease in history.leases)
        figures.update(ENDINGS[lease.state] for lease in history.leases if lease.state in ENDINGS)
        figures.update(f"{use.style}s {use.state}" for use in history.cache_uses)
        figures["fenced writes"] = sum(writes for _, writes in counters.values())
        figures["stale fences refused"] = self.database.refused()

    # What faults use.

    def expect(self, condition, what, within=PATIENCE):
        deadline = time.monotonic() + within
        while True:
            with contextlib.suppress(redis.RedisError):
                if value := condition():
                    return value
            if time.monotonic() > deadline:
                raise Stuck(f"waited {within:g} s for {what() if callable(what) else what}")
            time.sleep(0.03)

    def order(self, workers, *words):
        """Returns their answers."""

        def busy():
            for worker in workers:
                if worker.poll() is not None:
                    raise Stuck(f"{worker.label} ended with {worker.returncode} in {words[0]}")
            return [worker.label for worker in workers if not worker.answer()]

        for worker in workers:
            worker.order(*words)
        self.expect(lambda: not busy(), lambda: f"{busy()} to {words[0]}")
        return [worker.answer()[0] for worker in workers]

    def dismiss(self, workers):
        self.order(workers, "wind_down")
        for worker in workers:
            self.fleet.kill(worker)

    def await_grants(self, actors_and_names, since):
        def starved():
            self.history.catch_up()
            return [each for each in actors_and_names if self.history.served_at.get(each, 0) < since]

        self.expect(lambda: not starved(), lambda: f"a grant for {starved()} after {since:.3f}")

    def await_promotion(self, replicas, urge=lambda: None):
        """Returns the one that was promoted."""
        urged = 0.0

        def promoted():
            nonlocal urged
            if heir := next(filter(self.scenario.has_promoted, replicas), None):
                return heir
            if time.monotonic() > urged + URGE_EVERY:
                urge()
                urged = time.monotonic()
            return False

        return self.expect(promoted, "a failover", within=2 * PATIENCE)

    def check_call_logs(self):
        for server in self.scenario.primaries():
            db = connect(server)
            for key in db.scan_iter(call_log("*")):
                fences = [int(fence) for fence in db.lrange(key, 0, -1)]
                checker.check_call_log(self.verdict, key.decode(), fences)
                self.outcome.figures["guarded calls"] += len(fences)
