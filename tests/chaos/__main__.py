"""`make chaos`: runs the scenarios, prints the figures, and fails on any violation."""

import argparse
import math
import multiprocessing
import signal
import sys
from collections import Counter

from ..compat.versions import RELEASED
from ..support import network
from .faults import COUNTS, count_of
from .run import Plan, run
from .scenarios import SCENARIOS

EXAMPLES = 3


def parse(arguments):
    faults = sorted({fault.__name__ for scenario in SCENARIOS.values() for fault in scenario.deck})
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    option = parser.add_argument
    option("--seed", type=int, default=1, help="of the schedule and the workload")
    option("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), help="default: all")
    option("--fault", nargs="+", choices=faults, default=(), metavar="NAME", help=", ".join(faults))
    option("--duration", type=float, default=0, help="least seconds, over all scenarios")
    for count in ("grants", "faults", *COUNTS):
        option(f"--min-{count}", type=int, default=0, help="over all scenarios")
    option("--time-limit", type=float, default=1800, help="seconds after which an unmet minimum is a failure")
    option("--think", type=float, default=0, help="seconds for which each actor rests between locks")
    option("--jobs", type=int, default=1, help="how many scenarios run side by side")
    option("--library", choices=("redislock", "released", "redis-py"), default="redislock")
    option("--replicas", type=int, default=None, help='the client\'s setting, in place of "auto"')
    option("--verbose", action="store_true", help="print each fault as it starts")
    options = parser.parse_args(arguments)
    if options.library == "redis-py" and options.scenario != ["lone"]:
        parser.error("--library redis-py needs --scenario lone")
    plans = [
        Plan(name, only=options.fault, library=options.library)
        for name in SCENARIOS
        if name in options.scenario
    ]
    plans = [plan for plan in plans if plan.deck]
    if not plans:
        parser.error("none of these scenarios has any of these faults")
    for count in COUNTS:
        if getattr(options, f"min_{count}") and not any(has(plan, count) for plan in plans):
            parser.error(f"--min-{count} needs a scenario and a fault that has {count}")
    if options.library == "released" and not (RELEASED / "installed").exists():
        parser.error("the released version is not installed: run `make compat`")
    if options.jobs < 1:
        parser.error("--jobs is at least 1")
    separable = [plan.scenario for plan in plans if SCENARIOS[plan.scenario].is_separable]
    if separable and not network.is_private() and (obstacle := network.obstacle()):
        parser.error(f"cannot run {', '.join(separable)}: {obstacle}. Choose the others with --scenario")
    return options, plans, bool(separable)


def has(plan, count):
    return count in map(count_of, plan.deck)


def sharers(plans):
    return [plan for plan in plans if not SCENARIOS[plan.scenario].is_slow] or plans


def share_out(options, plans):
    """Divides each minimum among the plans that can add to it."""
    for plan in plans:
        plan.seed, plan.think, plan.time_limit = options.seed, options.think, options.time_limit
        plan.replicas = "auto" if options.replicas is None else options.replicas
    for plan in (able := sharers(plans)):
        plan.duration, plan.faults = options.duration / len(able), math.ceil(options.min_faults / len(able))
    for count in COUNTS:
        for plan in (able := sharers([plan for plan in plans if has(plan, count)])):
            plan.counts[count] = math.ceil(getattr(options, f"min_{count}") / len(able))
    if options.min_grants:
        plans[-1].grants, plans[-1].think = options.min_grants, 0
        if options.jobs > 1:  # it makes most of the grants, so it runs beside all the others
            plans.insert(0, plans.pop())


def join_pool(*shared):
    global _grants, _verbose
    _grants, _verbose = shared
    signal.signal(signal.SIGINT, lambda *_: None)  # the pool sends SIGTERM, and one interruption is enough


def perform(numbered):
    """In a process of the pool."""
    number, plan = numbered

    def tally(grants):
        _grants[number] = grants
        return sum(_grants)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that its servers and workers are stopped
    return plan.scenario, run(plan, lambda line: _verbose and print(line, flush=True), tally)


def summarize(label, outcomes):
    violations = sum(len(found) for each in outcomes for found in each.verdict.violations.values())
    counts = "".join(f"{sum(each.counts[name] for each in outcomes):>{len(name) + 2}}" for name in COUNTS)
    print(
        f"{label:<11}{sum(each.seconds for each in outcomes):>8.0f}"
        f"{sum(each.grants.total() for each in outcomes):>11,}"
        f"{sum(each.faults.total() for each in outcomes):>8}{counts}"
        f"{max(each.slowest_recovery for each in outcomes):>17.1f} s"
        f"{sum(each.verdict.excused.total() for each in outcomes):>9}{violations:>12,}",
        flush=True,
    )


def itemize(label, counters):
    total = sum(counters, Counter())
    print(f"{label}: {', '.join(f'{name} {count:,}' for name, count in sorted(total.items())) or 'none'}")


def main(arguments=None):
    options, plans, needs_namespace = parse(arguments)
    if needs_namespace:
        network.enter()
    share_out(options, plans)
    print(f"seed {options.seed}")
    counts = "  ".join(COUNTS)
    print(
        f"scenario    seconds     grants  faults  {counts}   slowest recovery  excused  violations",
        flush=True,
    )
    outcomes, context = {}, multiprocessing.get_context("fork")
    shared = context.RawArray("q", len(plans)), options.verbose
    with context.Pool(options.jobs, join_pool, shared) as pool:
        for scenario, outcome in pool.imap_unordered(perform, enumerate(plans)):
            outcomes[scenario] = outcome
            summarize(scenario, [outcome])
        pool.close()  # an idle process can miss the SIGTERM that would otherwise end it
        pool.join()
    done = outcomes.values()
    summarize("total", done)
    print()
    itemize("Grants", (each.grants for each in done))
    itemize("Faults", (each.faults for each in done))
    itemize("Seen", (each.figures for each in done))
    itemize("Foreseen", (each.verdict.foreseen for each in done))
    itemize("Excused (forced out)", (each.verdict.excused for each in done))
    for scenario, outcome in outcomes.items():
        for check, found in outcome.verdict.violations.items():
            print(f"\nFAILED in {scenario}: {check} ({len(found):,}); the history is in {outcome.kept}")
            print(*(f"  {example}" for example in found[:EXAMPLES]), sep="\n")
    return int(any(outcome.verdict.violations for outcome in done))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and workers are stopped
    sys.exit(main())
